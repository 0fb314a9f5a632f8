//! Writes each message as a struct with a table of its fields; `src/runtime` does the rest.

use std::fmt::{Error, Write};

use heck::{ToShoutySnakeCase, ToUpperCamelCase};
use protox::prost_reflect::{
    EnumDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, OneofDescriptor,
};

use crate::{comment, is_required};

const MODEL_PACKAGE: &str = "lf.a2a.v1";

pub(crate) fn generate(file: &FileDescriptor) -> Result<String, Error> {
    let mut out = String::new();
    for item in file.enums() {
        write_enum(&mut out, &item)?;
    }
    for message in file.messages() {
        write_struct(&mut out, &message)?;
        write_record(&mut out, &message)?;
        if file.package_name() == MODEL_PACKAGE {
            write_setters(&mut out, &message)?;
        }
    }
    Ok(out)
}

/// A doc comment from the `.proto` file's comment at `path`, or `fallback` if there is none.
fn doc(file: &FileDescriptor, path: &[i32], fallback: &str) -> String {
    let comment = comment(file, path);
    if comment.is_empty() { fallback.to_owned() } else { comment }
}

fn field_doc(field: &FieldDescriptor) -> String {
    let required = if is_required(field) { " Required." } else { "" };
    let fallback = format!("The protocol's `{}` field.", field.json_name());
    format!("/// {}{required}", doc(&field.parent_file(), field.path(), &fallback))
}

/// The documentation, attributes and visibility of a type. Only the 1.0 model is public.
fn heading(file: &FileDescriptor, doc: &str) -> String {
    let derive = "#[derive(Clone, Debug, PartialEq)]";
    match file.package_name() {
        MODEL_PACKAGE => format!("/// {doc}\n{derive} #[non_exhaustive] pub"),
        _ => format!("{derive} pub(crate)"),
    }
}

fn write_enum(out: &mut String, item: &EnumDescriptor) -> Result<(), Error> {
    let (file, name) = (item.parent_file(), item.name());
    let prefix = format!("{}_", name.to_shouty_snake_case());
    let variant = |text: &str| text.trim_start_matches(&prefix).to_upper_camel_case();
    let heading = heading(&file, &doc(&file, item.path(), &format!("The protocol's `{name}`.")));
    writeln!(out, "#[derive(Default, Eq, Hash)]\n{heading} enum {name} {{ #[default]")?;
    let mut table = String::new();
    for value in item.values() {
        let variant = variant(value.name());
        let fallback = format!("`{}` in JSON.", value.name());
        writeln!(out, "/// {}\n{variant},", doc(&file, value.path(), &fallback))?;
        write!(table, "{variant} = {} {:?},", value.number(), value.name())?;
    }
    writeln!(out, "/// A name or number that a later version may define.\nOther(Box<str>), }}")?;
    writeln!(out, "crate::runtime::enumeration!({name}, {prefix:?}, {table});")
}

fn write_struct(out: &mut String, message: &MessageDescriptor) -> Result<(), Error> {
    let file = message.parent_file();
    let visible = if file.package_name() == MODEL_PACKAGE { "pub" } else { "pub(crate)" };
    let fallback = format!("The protocol's `{}`.", message.name());
    let struct_heading = heading(&file, &doc(&file, message.path(), &fallback));
    writeln!(out, "#[derive(Default)]\n{struct_heading} struct {} {{", type_name(message))?;
    for field in plain_fields(message) {
        writeln!(out, "{}", field_doc(&field))?;
        writeln!(out, "{visible} r#{}: {},", field.name(), field_type(&field))?;
    }
    if let Some(oneof) = oneof(message) {
        writeln!(out, "/// The alternative that is set, or `None` if none that 1.0 defines is.")?;
        writeln!(out, "{visible} r#{}: Option<{}>,", oneof.name(), oneof_name(&oneof))?;
    }
    writeln!(out, "pub(crate) unknown: crate::runtime::Unknown, }}")?;
    if let Some(oneof) = oneof(message) {
        let doc = format!("The `{}` of a [`{}`].", oneof.name(), type_name(message));
        writeln!(out, "#[allow(clippy::large_enum_variant, clippy::enum_variant_names)]")?;
        writeln!(out, "{} enum {} {{", heading(&file, &doc), oneof_name(&oneof))?;
        for field in oneof.fields() {
            writeln!(out, "{}", field_doc(&field))?;
            writeln!(out, "{}({}),", variant_name(&field), value_type(&field, &field.kind()))?;
        }
        writeln!(out, "}}")?;
    }
    Ok(())
}

fn write_record(out: &mut String, message: &MessageDescriptor) -> Result<(), Error> {
    let names = |f: &FieldDescriptor| format!("{} {:?} {:?}", f.number(), f.json_name(), f.name());
    writeln!(out, "crate::runtime::record!({} {{", type_name(message))?;
    for field in plain_fields(message) {
        let shape = match () {
            () if field.is_map() => "Map",
            () if field.is_list() => "List",
            () if field.supports_presence() => "Optional",
            () => "Plain",
        };
        writeln!(out, "r#{}: {shape} {} {},", field.name(), names(&field), is_required(&field))?;
    }
    write!(out, "}}")?;
    if let Some(oneof) = oneof(message) {
        writeln!(out, " r#{}: {} {{", oneof.name(), oneof_name(&oneof))?;
        for field in oneof.fields() {
            writeln!(out, "{} {},", variant_name(&field), names(&field))?;
        }
        write!(out, "}}")?;
    }
    writeln!(out, ");")
}

fn write_setters(out: &mut String, message: &MessageDescriptor) -> Result<(), Error> {
    writeln!(out, "impl {} {{", type_name(message))?;
    for field in message.fields() {
        let (name, item) = (field.name(), value_type(&field, &field.kind()));
        let parameter = match field.kind() {
            _ if field.is_map() => field_type(&field),
            _ if field.is_list() => format!("impl IntoIterator<Item = {item}>"),
            Kind::String | Kind::Bytes => format!("impl Into<{item}>"),
            _ => item,
        };
        let value = match field.kind() {
            _ if field.is_list() => "value.into_iter().collect()",
            Kind::String | Kind::Bytes => "value.into()",
            _ => "value",
        };
        let assignment = match field.containing_oneof().filter(|oneof| !oneof.is_synthetic()) {
            Some(oneof) => {
                let variant = format!("{}::{}", oneof_name(&oneof), variant_name(&field));
                format!("r#{} = Some({variant}({value}))", oneof.name())
            }
            None if field.supports_presence() => format!("r#{name} = Some({value})"),
            None => format!("r#{name} = {value}"),
        };
        writeln!(out, "/// Sets `{name}`.\n#[must_use]")?;
        writeln!(out, "pub fn with_{name}(mut self, value: {parameter}) -> Self {{")?;
        writeln!(out, "self.{assignment}; self }}")?;
    }
    writeln!(out, "}}")
}

/// No message of the protocol has more than one.
fn oneof(message: &MessageDescriptor) -> Option<OneofDescriptor> {
    message.oneofs().find(|oneof| !oneof.is_synthetic())
}

fn plain_fields(message: &MessageDescriptor) -> impl Iterator<Item = FieldDescriptor> + '_ {
    message.fields().filter(|field| field.containing_oneof().is_none_or(|o| o.is_synthetic()))
}

fn type_name(message: &MessageDescriptor) -> String {
    message.name().replace("API", "Api").replace("HTTP", "Http")
}

fn oneof_name(oneof: &OneofDescriptor) -> String {
    match (oneof.parent_message().name(), oneof.name()) {
        ("SendMessageResponse", _) => "Answer".into(),
        ("StreamResponse", _) => "Event".into(),
        (_, "part") => "Content".into(),
        (_, name) => name.to_upper_camel_case(),
    }
}

fn variant_name(field: &FieldDescriptor) -> String {
    field.json_name().trim_end_matches("SecurityScheme").to_upper_camel_case()
}

fn field_type(field: &FieldDescriptor) -> String {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            let value = value_type(field, &entry.map_entry_value_field().kind());
            format!("std::collections::BTreeMap<String, {value}>")
        }
        kind if field.is_list() => format!("Vec<{}>", value_type(field, &kind)),
        kind if field.supports_presence() => format!("Option<{}>", value_type(field, &kind)),
        kind => value_type(field, &kind),
    }
}

fn value_type(field: &FieldDescriptor, kind: &Kind) -> String {
    let qualified = |package: &str, name: &str| {
        let local = package == field.parent_file().package_name();
        if local { name.to_owned() } else { format!("crate::{name}") }
    };
    match kind {
        Kind::Bool => "bool".into(),
        Kind::String => "String".into(),
        Kind::Bytes => "bytes::Bytes".into(),
        Kind::Enum(item) => qualified(item.package_name(), item.name()),
        Kind::Message(message) => match message.full_name() {
            "google.protobuf.Struct" => "crate::JsonObject".into(),
            "google.protobuf.Value" => "crate::Json".into(),
            _ => qualified(message.package_name(), &type_name(message)),
        },
        _ => "i32".into(),
    }
}
