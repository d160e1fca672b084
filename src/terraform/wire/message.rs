//! A protobuf message as a list of fields. Generated types would drop those that they do not know.

use anyhow::{Context, bail, ensure};
use bytes::{Buf, Bytes};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;
/// gRPC puts a flag for compression and a length before each message.
const PREFIX_BYTES: usize = 5;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Message(Vec<Field>);

#[derive(Clone, PartialEq, Eq)]
struct Field {
    number: u64,
    wire_type: u64,
    /// Without its key or length.
    content: Bytes,
}

fn read_varint(bytes: &mut Bytes) -> anyhow::Result<u64> {
    leb128::read::unsigned(&mut bytes.reader()).context("a message has a broken number")
}

fn write_varint(bytes: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(bytes, number).expect("a vector takes any write");
}

impl Message {
    pub fn parse(mut bytes: Bytes) -> anyhow::Result<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = read_varint(&mut bytes)?;
            let (number, wire_type) = (key >> 3, key & 7);
            let length = match wire_type {
                VARINT => bytes.iter().take_while(|byte| **byte >= 0x80).count() + 1,
                FIXED_64 => 8,
                DELIMITED => read_varint(&mut bytes)?.try_into()?,
                FIXED_32 => 4,
                _ => bail!("a message has wire type {wire_type}"),
            };
            ensure!(length <= bytes.len(), "a message is cut short");
            fields.push(Field { number, wire_type, content: bytes.split_to(length) });
        }
        Ok(Self(fields))
    }

    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        for field in &self.0 {
            write_varint(&mut bytes, field.number << 3 | field.wire_type);
            if field.wire_type == DELIMITED {
                write_varint(&mut bytes, field.content.len() as u64);
            }
            bytes.extend_from_slice(&field.content);
        }
        bytes.into()
    }

    /// The one message in the body of a gRPC call or answer.
    pub fn from_body(mut body: Bytes) -> anyhow::Result<Self> {
        ensure!(body.len() >= PREFIX_BYTES && body.get_u8() == 0, "a gRPC message is missing or compressed");
        ensure!(body.get_u32() as usize == body.len(), "a gRPC body is not exactly one message");
        Self::parse(body)
    }

    pub fn to_body(&self) -> anyhow::Result<Bytes> {
        let encoded = self.encode();
        Ok([&[0][..], &u32::try_from(encoded.len())?.to_be_bytes(), &encoded].concat().into())
    }

    /// Each value of a repeated field of text, bytes or messages.
    pub fn all(&self, number: u64) -> impl Iterator<Item = &Bytes> {
        self.of_type(number, DELIMITED)
    }

    /// Of several, the last counts.
    pub fn get(&self, number: u64) -> Option<&Bytes> {
        self.all(number).last()
    }

    pub fn number(&self, number: u64) -> Option<u64> {
        read_varint(&mut self.of_type(number, VARINT).last()?.clone()).ok()
    }

    fn of_type(&self, number: u64, wire_type: u64) -> impl Iterator<Item = &Bytes> {
        let fields = self.0.iter().filter(move |field| (field.number, field.wire_type) == (number, wire_type));
        fields.map(|field| &field.content)
    }

    pub fn set(&mut self, number: u64, content: Bytes) {
        self.0.retain(|field| field.number != number);
        self.0.push(Field { number, wire_type: DELIMITED, content });
    }

    /// With one more value of a field.
    #[must_use]
    pub fn with(mut self, number: u64, content: impl Into<Bytes>) -> Self {
        self.0.push(Field { number, wire_type: DELIMITED, content: content.into() });
        self
    }

    #[must_use]
    pub fn with_number(mut self, number: u64, value: u64) -> Self {
        let mut content = Vec::new();
        write_varint(&mut content, value);
        self.0.push(Field { number, wire_type: VARINT, content: content.into() });
        self
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Only the fields that `moves` lists, each under its new number.
    #[must_use]
    pub fn renumbered(&self, moves: &[(u64, u64)]) -> Self {
        let renumber = |field: &Field| {
            moves.iter().find(|(from, _)| *from == field.number).map(|(_, to)| Field { number: *to, ..field.clone() })
        };
        Self(self.0.iter().filter_map(renumber).collect())
    }
}
