//! Generates the Rust types and the JSON Schema from the files in `proto/`.

mod rust;
mod schema;

use std::{env, error::Error, fs, path::PathBuf};

use protox::prost_reflect::{FieldDescriptor, FileDescriptor};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["a2a", "a2a_v03", "a2a_v03_jsonrpc", "status"];
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_files(files.map(|name| format!("{name}.proto")))?;
    let pool = compiler.descriptor_pool();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), pool.encode_to_vec())?;
    for name in files {
        let file = pool.get_file_by_name(&format!("{name}.proto")).ok_or("missing proto file")?;
        fs::write(out.join(format!("{name}.rs")), rust::generate(&file)?)?;
        if name == "a2a" {
            fs::write(out.join("schema.json"), schema::generate(&file).to_string())?;
        }
    }
    Ok(())
}

fn is_required(field: &FieldDescriptor) -> bool {
    let behavior = field.parent_pool().get_extension_by_name("google.api.field_behavior");
    behavior.is_some_and(|behavior| field.options().has_extension(&behavior))
}

/// The comment above the definition at `path`, on one line.
fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let locations = file.file_descriptor_proto().source_code_info.iter();
    let found = locations.flat_map(|info| &info.location).find(|place| place.path == path);
    let words = found.map(|place| place.leading_comments().split_whitespace());
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
