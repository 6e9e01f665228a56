//! The binary form of commands. [`messages`] derives it, so a new command needs no code here.

use crate::codec::binary::{Put, Reader};
use crate::entry::TypeId;
use crate::entry::limits::MAX_TTL;
use crate::error::{Error, Result, exit};
use crate::state::Shape;
use crate::time::Duration;

/// The daemon's first byte: the version of this protocol. Raise it when a released command changes.
pub const GREETING: u8 = 3;

/// The error for a command and a daemon that would misread each other.
pub fn other_release() -> Error {
    Error::new(exit::USAGE, "the daemon is of another release: restart it")
}

/// Puts a message's length in front of its head. `rest` more bytes of the message will follow the head.
pub fn with_length(head: &[u8], rest: usize) -> Vec<u8> {
    [&((head.len() + rest) as u32).to_be_bytes(), head].concat()
}

/// Something that a command can contain.
pub trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn read(input: &mut Reader<'_>) -> Result<Self>;
}

/// Defines structs and enums, and implements [`Field`] for them. A struct is sent as its fields in order,
/// and an enum as the number of its variant and then that variant's fields.
macro_rules! messages {
    () => {};
    (
        $(#[$about:meta])*
        pub struct $name:ident { $($(#[$about_field:meta])* pub $field:ident: $type:ty,)* }
        $($rest:tt)*
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug)]
        pub struct $name { $($(#[$about_field])* pub $field: $type,)* }

        impl Field for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn read(input: &mut Reader<'_>) -> Result<Self> {
                Ok(Self { $($field: Field::read(input)?,)* })
            }
        }

        messages! { $($rest)* }
    };
    (
        $(#[$about:meta])*
        pub enum $name:ident {
            $(
                $(#[$about_variant:meta])*
                $variant:ident $(($inner:ident))? $({ $($field:ident: $type:ty),* })?,
            )*
        }
        $($rest:tt)*
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug)]
        pub enum $name { $($(#[$about_variant])* $variant $(($inner))? $({ $($field: $type),* })?,)* }

        const _: () = {
            enum Number { $($variant,)* }

            impl Field for $name {
                #[allow(non_snake_case, reason = "a variant's only field is bound by the name of its type")]
                fn put(&self, out: &mut Vec<u8>) {
                    match self {
                        $(Self::$variant $(($inner))? $({ $($field),* })? => {
                            out.push(Number::$variant as u8);
                            $($inner.put(out);)?
                            $($($field.put(out);)*)?
                        })*
                    }
                }

                fn read(input: &mut Reader<'_>) -> Result<Self> {
                    let number = input.byte()?;
                    $(if number == Number::$variant as u8 {
                        return Ok(Self::$variant
                            $(($inner::read(input)?))?
                            $({ $($field: Field::read(input)?),* })?);
                    })*
                    Err(other_release())
                }
            }
        };

        messages! { $($rest)* }
    };
}
pub(super) use messages;

impl Field for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn read(input: &mut Reader<'_>) -> Result<Self> {
        Ok(input.byte()? != 0)
    }
}

impl Field for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        out.word(*self);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self> {
        input.word()
    }
}

impl Field for Duration {
    fn put(&self, out: &mut Vec<u8>) {
        out.number(self.unsigned_millis());
    }

    fn read(input: &mut Reader<'_>) -> Result<Self> {
        Ok(Self::from_millis(input.number()? as i64).min(Self::from_secs(MAX_TTL)))
    }
}

impl Field for String {
    fn put(&self, out: &mut Vec<u8>) {
        out.text(self);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self> {
        input.text().map(Self::from)
    }
}

impl Field for TypeId {
    fn put(&self, out: &mut Vec<u8>) {
        self.encode(out);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self> {
        Self::decode(input)
    }
}

impl Field for Shape {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self as u8);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self> {
        let all = [Self::Lua, Self::LuaWithoutRemoved, Self::Versioned, Self::Values, Self::Dump];
        all.get(usize::from(input.byte()?)).copied().ok_or_else(other_release)
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn read(input: &mut Reader<'_>) -> Result<Self> {
        bool::read(input)?.then(|| T::read(input)).transpose()
    }
}

impl<T: Field> Field for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        out.number(self.len() as u64);
        for item in self {
            item.put(out);
        }
    }

    fn read(input: &mut Reader<'_>) -> Result<Self> {
        let mut items = Self::new();
        for _ in 0..input.number()? {
            items.push(T::read(input)?);
        }
        Ok(items)
    }
}
