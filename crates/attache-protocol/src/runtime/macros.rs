//! The two macros that the generated code calls with its tables of fields and names.

macro_rules! record {
    ($name:ident {
        $($field:ident: $shape:ident $number:literal $json:literal $proto:literal $required:literal,)*
    } $($oneof:ident: $choice:ident {
        $($variant:ident $v_number:literal $v_json:literal $v_proto:literal,)*
    })?) => {
        const _: () = {
            use serde::de::MapAccess;
            use serde::ser::SerializeMap;
            use $crate::losses::{At, Audit};
            use $crate::runtime::wire::{self, Wire, WireError};
            #[allow(unused_imports)]
            use $crate::runtime::{self, Record, Shape, Unknown, Value};

            impl Record for $name {
                #[allow(unreachable_patterns)]
                fn number_of(key: &str) -> Option<u32> {
                    match key {
                        $($json | $proto => Some($number),)*
                        $($($v_json | $v_proto => Some($v_number),)*)?
                        _ => None,
                    }
                }

                fn read_field<'de, A: MapAccess<'de>>(
                    &mut self,
                    number: u32,
                    map: &mut A,
                ) -> Result<(), A::Error> {
                    match number {
                        $($number => runtime::$shape::read(&mut self.$field, map),)*
                        $($($v_number => {
                            let value = runtime::next_present(map)?.map($choice::$variant);
                            runtime::set_once(&mut self.$oneof, value)
                        })*)?
                        _ => Ok(()),
                    }
                }

                fn merge_field(&mut self, number: u32, wire: Wire<'_>) -> Result<bool, WireError> {
                    match number {
                        $($number => runtime::$shape::merge(&mut self.$field, wire)?,)*
                        $($($v_number => self.$oneof = Some($choice::$variant(wire.parse()?)),)*)?
                        _ => return Ok(false),
                    }
                    Ok(true)
                }

                fn put_fields(&self, out: &mut Vec<u8>) {
                    $(match &self.$oneof {
                        $(Some($choice::$variant(value)) => Value::put(value, $v_number, out),)*
                        None => {}
                    })?
                    $(runtime::$shape::put(&self.$field, $number, out);)*
                    self.unknown.put(out);
                }

                fn unknown(&mut self) -> &mut Unknown {
                    &mut self.unknown
                }
            }

            impl Value for $name {
                fn read<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                    from.deserialize_map(runtime::RecordVisitor(Self::default()))
                }

                fn write<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                    let mut map = to.serialize_map(None)?;
                    $(match &self.$oneof {
                        $(Some($choice::$variant(value)) => {
                            map.serialize_entry($v_json, &runtime::Out(value))?;
                        })*
                        None => {}
                    })?
                    $(runtime::$shape::write(&self.$field, $json, $required, &mut map)?;)*
                    self.unknown.write(&mut map)?;
                    map.end()
                }

                fn merge(&mut self, wire: Wire<'_>) -> Result<(), WireError> {
                    runtime::merge_record(self, wire)
                }

                fn put(&self, number: u32, out: &mut Vec<u8>) {
                    wire::put_nested(number, out, |out| self.put_fields(out));
                }

                fn audit(&self, at: &At<'_>, audit: &mut Audit<'_>) {
                    audit.inspect(self, at);
                    $(match &self.$oneof {
                        $(Some($choice::$variant(value)) => value.audit(&at.key($v_json), audit),)*
                        None => {}
                    })?
                    $(runtime::$shape::audit(&self.$field, &at.key($json), audit);)*
                    self.unknown.audit(at, audit);
                }
            }

            impl serde::Serialize for $name {
                fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                    self.write(to)
                }
            }

            impl<'de> serde::Deserialize<'de> for $name {
                fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                    Self::read(from)
                }
            }
        };
    };
}

macro_rules! enumeration {
    ($name:ident, $prefix:literal, $($variant:ident = $number:literal $text:literal,)*) => {
        const _: () = {
            use $crate::losses::{At, Audit};
            use $crate::runtime::wire::{Wire, WireError};
            use $crate::runtime::{self, Value};

            #[allow(unreachable_pub)]
            impl $name {
                /// The name in the protocol's JSON.
                pub fn as_str(&self) -> &str {
                    match self {
                        $(Self::$variant => $text,)*
                        Self::Other(text) => text,
                    }
                }

                /// Reads a name of either version of the protocol, or a number.
                pub fn from_name(text: &str) -> Self {
                    match text {
                        $($text | stringify!($number) => return Self::$variant,)*
                        _ => {}
                    }
                    let normal = runtime::normal_enum_name($prefix, text);
                    $(if normal == runtime::normal_enum_name($prefix, $text) {
                        return Self::$variant;
                    })*
                    Self::Other(text.into())
                }

                pub(crate) fn number(&self) -> Option<i32> {
                    match self {
                        $(Self::$variant => Some($number),)*
                        Self::Other(text) => text.parse().ok(),
                    }
                }

                pub(crate) fn from_number(number: i32) -> Self {
                    match number {
                        $($number => Self::$variant,)*
                        _ => Self::Other(number.to_string().into()),
                    }
                }
            }

            impl Value for $name {
                fn read<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                    from.deserialize_any(runtime::EnumVisitor(Self::from_name))
                }

                fn write<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                    match (self, self.number()) {
                        (Self::Other(_), Some(number)) => to.serialize_i32(number),
                        _ => to.serialize_str(self.as_str()),
                    }
                }

                fn merge(&mut self, wire: Wire<'_>) -> Result<(), WireError> {
                    *self = Self::from_number(wire.parse()?);
                    Ok(())
                }

                fn put(&self, number: u32, out: &mut Vec<u8>) {
                    self.number().unwrap_or_default().put(number, out);
                }

                fn audit(&self, at: &At<'_>, audit: &mut Audit<'_>) {
                    if matches!(self, Self::Other(_)) {
                        audit.unknown_enum(at, self.number().is_some());
                    }
                }
            }

            impl std::fmt::Display for $name {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.pad(self.as_str())
                }
            }
        };
    };
}

pub(crate) use {enumeration, record};
