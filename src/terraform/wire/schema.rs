//! The part of a provider's schema that recipes need. It is read in place: the whole may have megabytes.

use anyhow::Context;
use bytes::Bytes;

use super::Message;

const RESOURCES: u64 = 2;
const DATA_SOURCES: u64 = 3;

/// A provider's answer to `GetProviderSchema`.
pub struct ProviderSchema(pub Message);

#[derive(Default)]
pub struct Block {
    pub attributes: Vec<SchemaAttribute>,
    pub blocks: Vec<NestedBlock>,
}

pub struct SchemaAttribute {
    pub name: String,
    /// In cty's JSON form. Null where protocol 6 nests attributes instead.
    pub type_: serde_json::Value,
    pub is_configurable: bool,
    pub is_computed: bool,
    /// Its value is in the configuration alone, and never in a plan or a state.
    pub is_write_only: bool,
}

pub struct NestedBlock {
    pub name: String,
    pub block: Block,
    pub nesting: Nesting,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nesting {
    Single,
    List,
    Set,
    Map,
}

impl ProviderSchema {
    /// A provider with no resources.
    pub fn empty() -> Self {
        Self(Message::default().with(1, Message::default().with(2, Bytes::new()).encode()))
    }

    pub fn resource(&self, name: &str) -> anyhow::Result<Option<Block>> {
        self.block(RESOURCES, name)
    }

    pub fn data_source(&self, name: &str) -> anyhow::Result<Option<Block>> {
        self.block(DATA_SOURCES, name)
    }

    pub fn data_source_names(&self) -> Vec<String> {
        self.entries(DATA_SOURCES).map(|entry| text(&entry, 1)).collect()
    }

    fn entries(&self, map: u64) -> impl Iterator<Item = Message> {
        self.0.all(map).filter_map(|entry| Message::parse(entry.clone()).ok())
    }

    fn block(&self, map: u64, name: &str) -> anyhow::Result<Option<Block>> {
        let entry = self.entries(map).find(|entry| entry.get(1).is_some_and(|key| key == name));
        entry.map(|entry| Block::parse(&inner(&inner(&entry, 2)?, 2)?)).transpose()
    }
}

impl Block {
    fn parse(message: &Message) -> anyhow::Result<Self> {
        let attribute = |attribute: &Bytes| {
            let attribute = Message::parse(attribute.clone())?;
            let is = |flag| attribute.number(flag) == Some(1);
            Ok(SchemaAttribute {
                name: text(&attribute, 1),
                type_: serde_json::from_str(&text(&attribute, 2)).unwrap_or_default(),
                is_configurable: is(4) || is(5),
                is_computed: is(6),
                // Protocol 6 has a message at 10, and this flag at 11.
                is_write_only: is(10) || is(11),
            })
        };
        let block = |nested: &Bytes| {
            let nested = Message::parse(nested.clone())?;
            let nesting = match nested.number(3) {
                Some(2) => Nesting::List,
                Some(3) => Nesting::Set,
                Some(4) => Nesting::Map,
                _ => Nesting::Single,
            };
            Ok(NestedBlock { name: text(&nested, 1), block: Self::parse(&inner(&nested, 2)?)?, nesting })
        };
        let attributes = message.all(2).map(attribute).collect::<anyhow::Result<_>>()?;
        Ok(Self { attributes, blocks: message.all(3).map(block).collect::<anyhow::Result<_>>()? })
    }

    pub fn attribute(&self, name: &str) -> Option<&SchemaAttribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn nested(&self, name: &str) -> Option<&NestedBlock> {
        self.blocks.iter().find(|nested| nested.name == name)
    }
}

fn text(message: &Message, number: u64) -> String {
    message.get(number).map_or_default(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

fn inner(message: &Message, number: u64) -> anyhow::Result<Message> {
    Message::parse(message.get(number).cloned().unwrap_or_default()).context("the provider's schema is not valid")
}
