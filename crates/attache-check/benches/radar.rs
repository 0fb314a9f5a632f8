//! The radar on 10,000 generated files, against a plain read of the same files.
//!
//! `cargo bench -p attache-check --bench radar`

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Instant;
use std::{fs, io};

use attache_check::radar::{self, Label};

const FILES: usize = 10_000;
const ROUNDS: usize = 5;
const FILLER: &str = "def settle(ledger, entry):\n    # Keep the running total in step with the journal.\n    return ledger.post(entry.amount, {\"state\": entry.state, \"kind\": entry.kind})\n\n";
const USES: [(&str, &str); 4] = [
    (
        "md",
        "# An A2A 1.0 tutorial\n```json\n{\"method\": \"message/send\", \"kind\": \"text\"}\n```\n",
    ),
    ("py", "from a2a.server.routes import create_jsonrpc_routes\nDONE = TASK_STATE_COMPLETED\n"),
    ("ts", "import { A2AExpressApp } from '@a2a-js/sdk';\nconst part = { kind: 'text' };\n"),
    ("toml", "dependencies = [\"a2a-sdk>=0.2.5\"]\n"),
];

fn main() -> io::Result<()> {
    println!("A2A files  MB  read (s)  radar (s)  ratio");
    for one_in in [10, 1] {
        let root = tempfile::tempdir()?;
        let mut paths = Vec::new();
        for index in 0..FILES {
            let (extension, head) = USES[index / one_in % USES.len()];
            let head = if index % one_in == 0 { head } else { "" };
            let folder = root.path().join(format!("part{}", index / 100));
            fs::create_dir_all(&folder)?;
            paths.push(folder.join(format!("file{index}.{extension}")));
            fs::write(&paths[index], [head, &FILLER.repeat(1 + index % 100)].concat())?;
        }
        let mut bytes = 0;
        let read = median(|| {
            bytes = paths.iter().map(|path| black_box(fs::read(path).unwrap()).len()).sum();
        });
        let scan = median(|| {
            let report = radar::survey(&[PathBuf::from(root.path())]).unwrap();
            let files = &report.projects[0].files;
            let labelled = files.iter().filter(|file| file.version != Label::None).count();
            assert_eq!((files.len(), labelled), (FILES, FILES / one_in));
        });
        let (files, megabytes, ratio) = (FILES / one_in, bytes / 1_000_000, scan / read);
        println!("{files:>9} {megabytes:>3} {read:>9.3} {scan:>10.3} {ratio:>6.1}");
    }
    Ok(())
}

fn median(mut work: impl FnMut()) -> f64 {
    let mut seconds = [(); ROUNDS].map(|()| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    });
    seconds.sort_by(f64::total_cmp);
    seconds[ROUNDS / 2]
}
