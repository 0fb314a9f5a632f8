use attache_transport::internal::{SseEvent, SseReader};
use attache_transport::protocol::{Error, ErrorKind};

fn read<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<SseEvent>, Error> {
    let (mut reader, mut events) = (SseReader::new(64), Vec::new());
    for piece in pieces {
        reader.feed(piece.to_vec().into());
        while let Some(event) = reader.next_event()? {
            events.push(event);
        }
    }
    Ok(events)
}

fn event(name: &str, data: &str, id: Option<&str>) -> SseEvent {
    SseEvent { name: name.into(), data: data.into(), id: id.map(Into::into) }
}

#[test]
fn events_are_as_the_standard_says_wherever_the_stream_is_split() {
    let data = |text| event("", text, None);
    let cases = [
        ("data: a\ndata: b\n\n", vec![data("a\nb")]),
        ("data:a\n\ndata:  b\n\n", vec![data("a"), data(" b")]),
        ("data\n\ndata\ndata\n\ndata:", vec![data(""), data("\n")]),
        (": comment\n\nretry: 5\nother: x\nData: y\n\n", vec![]),
        ("\u{feff}data: 世:界\n\n\u{feff}data: b\n\n", vec![data("世:界")]),
        ("event: e\ndata: a\n\ndata: b\n\n", vec![event("e", "a", None), data("b")]),
        ("event: e\n\ndata: a\n\n", vec![data("a")]),
        (
            "id: 1\ndata: a\n\nid: 2\0\ndata: b\n\nid\ndata: c\n\n",
            vec![event("", "a", Some("1")), event("", "b", Some("1")), data("c")],
        ),
        ("data: a\n\ndata: unfinished\n", vec![data("a")]),
    ];
    for (text, expected) in cases {
        for ending in ["\n", "\r\n", "\r"] {
            let bytes = text.replace('\n', ending).into_bytes();
            assert_eq!(read(bytes.chunks(1)).unwrap(), expected, "{text:?} {ending:?}");
            for at in 0..=bytes.len() {
                assert_eq!(
                    read([&bytes[..at], &bytes[at..]]).unwrap(),
                    expected,
                    "{text:?} at {at}"
                );
            }
        }
    }
}

#[test]
fn the_limit_is_on_one_event_and_not_on_the_stream() {
    let full = format!("data: {}\n\n", "x".repeat(64));
    assert_eq!(read([full.repeat(9).as_bytes()]).unwrap().len(), 9);
    for endless in ["x".repeat(200), "data: x\n".repeat(200)] {
        assert_eq!(read(endless.as_bytes().chunks(7)).unwrap_err().kind(), ErrorKind::TooLarge);
    }
}
