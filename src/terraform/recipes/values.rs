//! Reads and makes a resource's values, by its recipe and its schema. Pure.

use crate::{
    backends::named::{Condition, Naming, Sizing},
    config::{Attribute, Pattern, PatternPiece, Recipe},
    kubernetes::{Taint, Template},
    model::is_blank,
    terraform::{
        PathStep, Tree, Value,
        whole_plan::PoolKey,
        wire::{Block, Nesting, SchemaAttribute},
    },
};

pub type Path = Vec<PathStep>;

/// The most items of a list that a serial has, since it goes into the Lease, whose size is limited.
const MOST_SERIALS: usize = 8;
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub fn path(attribute: &Attribute) -> Path {
    attribute.steps.iter().map(|step| step.parse().map_or_else(|_| step.as_str().into(), PathStep::Index)).collect()
}

pub fn shown_path(path: &[PathStep]) -> String {
    let step = |step: &PathStep| match step {
        PathStep::Name(name) => name.clone(),
        PathStep::Index(index) => index.to_string(),
    };
    path.iter().map(step).collect::<Vec<_>>().join(".")
}

/// `None` if a value that it must have is blank.
pub fn filled(pattern: &Pattern, state: &Value) -> Option<String> {
    let fill = |piece: &PatternPiece| match piece {
        PatternPiece::Text(text) => Some(text.clone()),
        PatternPiece::Value(attribute, segment) => {
            let whole = state.at(&path(attribute)).text();
            let text =
                whole.and_then(|whole| segment.map_or(Some(&whole[..]), |it| whole.split('/').nth(it)).map(Into::into));
            text.or(attribute.is_optional.then(String::new))
        }
    };
    pattern.0.iter().map(fill).collect()
}

fn at<'a>(state: &'a Value, attribute: Option<&Attribute>) -> &'a Value {
    attribute.map_or(&Value::Nil, |attribute| state.at(&path(attribute)))
}

fn count(state: &Value, attribute: Option<&Attribute>) -> Option<u32> {
    at(state, attribute).as_u64()?.try_into().ok()
}

/// What a recipe makes of a state or a planned state.
pub trait ValuesOf {
    fn live_name(&self, state: &Value) -> Option<String>;
    /// The pool's cluster and name.
    fn key(&self, state: &Value) -> PoolKey;
    fn serial(&self, state: &Value) -> String;
    /// Empty if it has none.
    fn prefix(&self, state: &Value) -> String;
    /// `planned` is as for a create.
    fn naming(&self, prior: &Value, planned: &Value) -> Naming;
    fn sizing(&self, prior: &Value, planned: &Value) -> Sizing;
    fn live_count(&self, state: &Value) -> Option<u32>;
    fn zones(&self, state: &Value) -> u32;
    fn condition(&self, state: &Value) -> Condition;
    fn shown_size(&self, state: &Value) -> String;
    fn template(&self, state: &Value) -> Template;
    fn changes_cluster(&self, prior: &Value, planned: &Value) -> bool;
    /// The provider's paths that force a replacement, and the recipe's own that `config` changes.
    fn forcing(&self, providers: Vec<Path>, prior: &Value, config: &Value) -> Vec<Path>;
    /// Of the `forcing` paths, one that is not the name's and is unknown in `config`.
    fn open_path<'a>(&self, forcing: &'a [Path], config: &Value) -> Option<&'a Path>;
    fn means_absent(&self, error: &str) -> bool;
    /// The state or configuration under this name, and with no prefix.
    fn named(&self, state: &Value, name: &str) -> Value;
}

impl ValuesOf for Recipe {
    fn live_name(&self, state: &Value) -> Option<String> {
        state.at(&path(self.name.live.as_ref().unwrap_or(&self.name.attribute))).text()
    }

    fn key(&self, state: &Value) -> PoolKey {
        (filled(&self.cluster.id, state).unwrap_or_default(), self.live_name(state).unwrap_or_default())
    }

    fn serial(&self, state: &Value) -> String {
        let own = at(state, self.serial.as_ref());
        let own = own.text().into_iter().chain(own.texts().take(MOST_SERIALS));
        state["id"].text().into_iter().chain(own).collect::<Vec<_>>().join(" ")
    }

    fn prefix(&self, state: &Value) -> String {
        at(state, self.name.prefix.as_ref()).text().unwrap_or_default()
    }

    fn naming(&self, prior: &Value, planned: &Value) -> Naming {
        let prefix = at(planned, self.name.prefix.as_ref()).text();
        let generated = || Naming::Generated(prefix.unwrap_or_else(|| self.prefix(prior)));
        planned.at(&path(&self.name.attribute)).text().map_or_else(generated, Naming::Fixed)
    }

    fn sizing(&self, prior: &Value, planned: &Value) -> Sizing {
        let is_new =
            |bound: &Attribute| count(planned, Some(bound)).is_some_and(|new| Some(new) != count(prior, Some(bound)));
        let has_new_bounds = self.count.min.iter().chain(&self.count.max).any(is_new);
        let [prior, planned_count] = [prior, planned].map(|state| count(state, Some(&self.count.attribute)));
        // The older SDK reads a bound that is not set as 0.
        let most = count(planned, self.count.max.as_ref()).filter(|most| *most > 0);
        Sizing {
            prior,
            planned: planned_count,
            initial: count(planned, self.count.initial.as_ref()),
            least: count(planned, self.count.min.as_ref()),
            most,
            has_new_bounds,
        }
    }

    fn live_count(&self, state: &Value) -> Option<u32> {
        count(state, self.count.live.as_ref().or(Some(&self.count.attribute)))
    }

    fn zones(&self, state: &Value) -> u32 {
        at(state, self.count.zones.as_ref()).items().len().max(1).try_into().unwrap_or(u32::MAX)
    }

    fn condition(&self, state: &Value) -> Condition {
        let Some(status) = &self.status else { return Condition::Usual };
        let word = state.at(&path(&status.attribute)).text().unwrap_or_default();
        let is_in = |words: &[String]| words.iter().any(|known| known.trim().eq_ignore_ascii_case(&word));
        match (is_in(&status.failed), is_in(&status.deleting)) {
            (true, _) => Condition::Failed,
            (_, true) => Condition::Deleting,
            _ => Condition::Usual,
        }
    }

    fn shown_size(&self, state: &Value) -> String {
        let size = state.at(&path(&self.size));
        size.text().unwrap_or_else(|| size.texts().collect::<Vec<_>>().join(", "))
    }

    fn template(&self, state: &Value) -> Template {
        let text = |value: &Value| value.text().unwrap_or_default();
        let taint = |taint: &Value| {
            let written = text(&taint["effect"]).replace('_', "");
            let effect = EFFECTS.into_iter().find(|effect| effect.eq_ignore_ascii_case(&written))?.to_owned();
            Some(Taint { key: taint["key"].text()?, value: text(&taint["value"]), effect })
        };
        let labels =
            at(state, self.nodes.labels.as_ref()).attributes().map(|(key, value)| (key.to_owned(), text(value)));
        let by_name = self.nodes.name_label.iter().map(|key| (key.clone(), Template::NEW_VALUE.to_owned()));
        let taints = at(state, self.nodes.taints.as_ref()).items().iter().filter_map(taint).collect();
        Template { labels: labels.chain(by_name).collect(), taints, ..Template::default() }
    }

    fn changes_cluster(&self, prior: &Value, planned: &Value) -> bool {
        let changes = |path: Path| !planned.at(&path).is_nil() && !planned.at(&path).is_like(prior.at(&path));
        self.cluster.attributes.iter().map(path).any(changes)
    }

    fn forcing(&self, mut providers: Vec<Path>, prior: &Value, config: &Value) -> Vec<Path> {
        // The older SDK lists it beside any other path.
        providers.retain(|path| *path != ["id".into()]);
        providers.sort_by_cached_key(|path| shown_path(path));
        let changes = |path: &Path| !config.at(path).is_nil() && !config.at(path).is_like(prior.at(path));
        let name = path(&self.name.attribute);
        let is_renamed = !config.at(&name).is_nil() && config.at(&name).text() != self.live_name(prior);
        let own = self.immutable.iter().map(path).filter(changes).chain(is_renamed.then_some(name));
        let own: Vec<_> = own.filter(|path| !providers.contains(path)).collect();
        [providers, own].concat()
    }

    fn open_path<'a>(&self, forcing: &'a [Path], config: &Value) -> Option<&'a Path> {
        let names: Vec<_> = self.name.prefix.iter().chain([&self.name.attribute]).map(path).collect();
        forcing.iter().find(|path| !names.contains(path) && config.at(path).known().is_none())
    }

    fn means_absent(&self, error: &str) -> bool {
        self.find.absent.as_ref().is_some_and(|words| error.contains(words.trim()))
    }

    fn named(&self, state: &Value, name: &str) -> Value {
        let mut named = state.clone();
        named.set(&path(&self.name.attribute), name.into());
        self.name.prefix.iter().for_each(|prefix| named.set(&path(prefix), Value::Nil));
        named
    }
}

/// Combines two values of a block attribute by attribute, following the `first` one's blocks.
fn combined(block: &Block, first: &Value, second: &Value, choose: Choose) -> Value {
    let combine = |(name, own): (&str, &Value)| {
        let other = &second[name];
        let value = match (block.attribute(name), block.nested(name)) {
            (Some(attribute), _) => choose(attribute, own, other),
            (_, Some(nested)) => match (nested.nesting, own) {
                (Nesting::Single, Value::Map(_)) => combined(&nested.block, own, other, choose),
                (Nesting::List | Nesting::Set, Value::Array(items)) => {
                    // Nothing pairs the items of two sets.
                    let other = if nested.nesting == Nesting::Set { own } else { other };
                    items
                        .iter()
                        .enumerate()
                        .map(|(index, item)| combined(&nested.block, item, &other[index], choose))
                        .collect()
                }
                (Nesting::List | Nesting::Set, _) => Value::Array(Vec::new()),
                _ => known(own),
            },
            _ => known(own),
        };
        (name.into(), value)
    };
    Value::Map(first.attributes().map(combine).collect())
}

type Choose = fn(&SchemaAttribute, &Value, &Value) -> Value;

/// With null for each unknown.
pub fn known(value: &Value) -> Value {
    match value {
        Value::Ext(..) => Value::Nil,
        Value::Array(items) => items.iter().map(known).collect(),
        Value::Map(entries) => Value::Map(entries.iter().map(|(key, value)| (key.clone(), known(value))).collect()),
        other => other.clone(),
    }
}

/// The configuration that a create was `planned` from. An apply's own `config` lacks the effect of `ignore_changes`.
pub fn configuration(block: &Block, planned: &Value, config: &Value) -> Value {
    combined(block, planned, config, |attribute, planned, config| match attribute {
        _ if attribute.is_write_only => config.clone(),
        _ if attribute.is_configurable && attribute.name != "id" || !config.is_nil() => known(planned),
        _ => Value::Nil,
    })
}

/// As Terraform proposes it: what the configuration leaves to the provider stays as it is.
pub fn proposed(block: &Block, config: &Value, prior: &Value) -> Value {
    combined(block, config, prior, |attribute, config, prior| match attribute {
        _ if attribute.is_write_only => Value::Nil,
        _ if attribute.is_computed && config.is_nil() => prior.clone(),
        _ => config.clone(),
    })
}

/// A configuration with nothing set. A provider wants every attribute in it.
pub fn empty(block: &Block) -> Value {
    let attributes = block.attributes.iter().map(|attribute| (attribute.name.as_str().into(), Value::Nil));
    let blocks = block.blocks.iter().map(|nested| {
        let none = match nested.nesting {
            Nesting::Single => Value::Nil,
            Nesting::List | Nesting::Set => Value::Array(Vec::new()),
            Nesting::Map => Value::Map(Vec::new()),
        };
        (nested.name.as_str().into(), none)
    });
    Value::Map(attributes.chain(blocks).collect())
}

/// Whether a plan changes nothing. The older SDK does not tell null from empty.
pub fn is_unchanged(prior: &Value, planned: &Value) -> bool {
    let is_same = |(name, value): (&str, &Value)| {
        value.is_like(&prior[name]) || [value, &prior[name]].iter().all(|it| it.known().is_some_and(|it| is_blank(&it)))
    };
    planned.attributes().all(is_same)
}
