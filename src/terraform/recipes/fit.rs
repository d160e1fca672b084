//! Checks that a provider has all that a recipe names.

use std::collections::HashMap;

use serde_json::Value as Type;

use crate::{
    config::{Attribute, Recipe},
    model::{quoted, suggestion},
    terraform::wire::{Block, Nesting, ProviderSchema},
};

/// The schemas of a recipe's resource and data sources.
pub struct Schemas {
    pub resource: Block,
    pub data_sources: HashMap<&'static str, Block>,
}

impl Schemas {
    /// Fails with the recipe's first field that names something which the provider lacks.
    pub fn of(recipe: &'static Recipe, provider: &ProviderSchema) -> anyhow::Result<Self> {
        let resource = provider.resource(&recipe.resource_type)?.unwrap_or_default();
        for (field, attribute) in recipe.attributes() {
            require(&field, attribute, &attribute.steps, &resource)?;
        }
        let mut data_sources = HashMap::new();
        for (name, arguments) in &recipe.data {
            let Some(block) = provider.data_source(name)? else {
                let meant = suggestion(name, provider.data_source_names().iter().map(String::as_str));
                anyhow::bail!("`data` names {}, and the provider has no such data source{meant}", quoted(name));
            };
            for argument in arguments.keys() {
                require(&format!("data.{name}"), argument, &argument.steps, &block)?;
            }
            for (field, attribute) in recipe.kubernetes.fields().filter(|(_, attribute)| attribute.steps[0] == *name) {
                require(field, attribute, &attribute.steps[1..], &block)?;
            }
            data_sources.insert(name.as_str(), block);
        }
        Ok(Self { resource, data_sources })
    }
}

fn require(field: &str, attribute: &Attribute, steps: &[String], block: &Block) -> anyhow::Result<()> {
    match in_block(steps, block) {
        Err(lack) if !attribute.is_optional => anyhow::bail!("`{field}` names `{attribute}`, and {lack}"),
        _ => Ok(()),
    }
}

fn in_block(steps: &[String], block: &Block) -> Result<(), String> {
    let Some((step, rest)) = steps.split_first() else { return Ok(()) };
    match (block.attribute(step), block.nested(step)) {
        (Some(attribute), _) => in_type(rest, &attribute.type_),
        (_, Some(nested)) if nested.nesting == Nesting::Single => in_block(rest, &nested.block),
        (_, Some(nested)) => in_block(past_index(rest)?, &nested.block),
        _ => {
            let names = block.attributes.iter().map(|it| &it.name).chain(block.blocks.iter().map(|it| &it.name));
            Err(lacks(step, names))
        }
    }
}

fn in_type(steps: &[String], type_: &Type) -> Result<(), String> {
    let Some((step, rest)) = steps.split_first() else { return Ok(()) };
    match (type_[0].as_str(), &type_[1]) {
        (Some("list" | "set"), item) => in_type(past_index(steps)?, item),
        (Some("object"), Type::Object(fields)) => {
            in_type(rest, fields.get(step).ok_or_else(|| lacks(step, fields.keys()))?)
        }
        _ if type_.is_string() && type_ != "dynamic" => {
            Err(format!("a {} has no parts", type_.as_str().unwrap_or_default()))
        }
        _ => Ok(()),
    }
}

fn past_index(steps: &[String]) -> Result<&[String], String> {
    match steps.split_first() {
        Some((step, _)) if step.parse::<usize>().is_err() => Err(format!("a list needs a position, as in `0.{step}`")),
        other => Ok(other.map_or(steps, |(_, rest)| rest)),
    }
}

fn lacks<'a>(step: &str, names: impl Iterator<Item = &'a String>) -> String {
    format!("the provider has no `{step}` there{}", suggestion(step, names.map(String::as_str)))
}
