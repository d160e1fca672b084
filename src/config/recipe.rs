//! Recipes: what poolshim must know of a Terraform resource in order to replace its pool through the provider.
//!
//! `docs/recipes.md` describes each field.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use figment::Figment;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::{
    Settings,
    load::{explain, read_file, read_text},
};
use crate::model::{printable, quoted, suggestion};

const BUILT_IN: [(&str, &str); 4] = [
    ("aws_eks_node_group", include_str!("../../config/recipes/aws_eks_node_group.toml")),
    ("civo_kubernetes_node_pool", include_str!("../../config/recipes/civo_kubernetes_node_pool.toml")),
    ("google_container_node_pool", include_str!("../../config/recipes/google_container_node_pool.toml")),
    ("scaleway_k8s_pool", include_str!("../../config/recipes/scaleway_k8s_pool.toml")),
];

/// One entry of the setting `recipes`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum RecipeChoice {
    BuiltIn(bool),
    File(PathBuf),
}

impl<'de> Deserialize<'de> for RecipeChoice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::Bool(is_on) => Ok(Self::BuiltIn(is_on)),
            serde_json::Value::String(text) => {
                Ok(text.trim().to_lowercase().parse().map_or_else(|_| Self::File(text.trim().into()), Self::BuiltIn))
            }
            _ => Err(D::Error::custom("expected `true`, `false`, or the path of a recipe's file")),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    #[serde(skip)]
    pub resource_type: String,
    pub cloud: String,
    pub provider: String,
    pub cluster: Cluster,
    pub name: Name,
    pub size: Attribute,
    pub serial: Option<Attribute>,
    #[serde(default)]
    pub immutable: Vec<Attribute>,
    pub count: Count,
    pub find: Find,
    pub status: Option<Status>,
    pub nodes: Nodes,
    pub kubernetes: Access,
    /// The arguments of each data source that the rest names.
    #[serde(default)]
    pub data: BTreeMap<String, BTreeMap<Attribute, Pattern>>,
    /// The values of an attribute with which the provider does not delete a pool.
    #[serde(default)]
    pub undeletable: BTreeMap<Attribute, Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub id: Pattern,
    pub attributes: Vec<Attribute>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Name {
    pub attribute: Attribute,
    pub live: Option<Attribute>,
    pub prefix: Option<Attribute>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Count {
    pub attribute: Attribute,
    pub live: Option<Attribute>,
    pub min: Option<Attribute>,
    pub max: Option<Attribute>,
    pub zones: Option<Attribute>,
    pub initial: Option<Attribute>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Find {
    pub id: Option<Pattern>,
    pub data_source: Option<String>,
    pub absent: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Status {
    pub attribute: Attribute,
    #[serde(default)]
    pub failed: Vec<String>,
    #[serde(default)]
    pub deleting: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nodes {
    pub pool_label: String,
    pub pool_label_value: Pattern,
    pub name_label: Option<String>,
    pub label_domains: Vec<String>,
    pub labels: Option<Attribute>,
    pub taints: Option<Attribute>,
}

/// Each starts with the name of a data source.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Access {
    pub kubeconfig: Option<Attribute>,
    pub server: Option<Attribute>,
    pub certificate_authority: Option<Attribute>,
    pub token: Option<Attribute>,
}

/// A path such as `scaling_config.0.desired_size`. With a final `?`, a release of the provider may lack it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Attribute {
    pub steps: Vec<String>,
    pub is_optional: bool,
}

/// Text in which `{PATH}` stands for an attribute, and `{PATH/N}` for its part after N slashes.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(pub Vec<PatternPiece>);

#[derive(Debug)]
pub enum PatternPiece {
    Text(String),
    Value(Attribute, Option<usize>),
}

impl TryFrom<String> for Attribute {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (text, is_optional) = (text.trim().to_lowercase(), text.trim().ends_with('?'));
        let steps: Vec<_> = text.trim_end_matches('?').split('.').map(str::to_owned).collect();
        let is_step =
            |step: &String| !step.is_empty() && step.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let wrong = || format!("found {}, expected an attribute such as `size` or `scaling.0.count`", quoted(&text));
        steps.iter().all(is_step).then_some(Self { steps, is_optional }).ok_or_else(wrong)
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.steps.join("."))
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut parts = text.trim().split('{');
        let mut pieces = Vec::from_iter(parts.next().map(|start| PatternPiece::Text(start.to_owned())));
        for part in parts {
            let (inside, after) =
                part.split_once('}').ok_or_else(|| format!("{} has a `{{` with no `}}`", quoted(&text)))?;
            let (path, segment) = inside.split_once('/').map_or((inside, None), |(path, number)| (path, Some(number)));
            let segment = segment.map(|number| number.trim().parse()).transpose();
            let segment = segment.map_err(|_| format!("in {}, expected a number after the `/`", quoted(inside)))?;
            pieces.extend([
                PatternPiece::Value(path.to_owned().try_into()?, segment),
                PatternPiece::Text(after.to_owned()),
            ]);
        }
        Ok(Self(pieces))
    }
}

impl Pattern {
    pub fn attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.0
            .iter()
            .filter_map(|piece| if let PatternPiece::Value(attribute, _) = piece { Some(attribute) } else { None })
    }
}

impl Access {
    /// Those that are given, each with its field's name.
    pub fn fields(&self) -> impl Iterator<Item = (&'static str, &Attribute)> {
        let Self { kubeconfig, server, certificate_authority, token } = self;
        let all = [
            ("kubernetes.kubeconfig", kubeconfig),
            ("kubernetes.server", server),
            ("kubernetes.certificate_authority", certificate_authority),
            ("kubernetes.token", token),
        ];
        all.into_iter().filter_map(|(field, attribute)| Some((field, attribute.as_ref()?)))
    }
}

impl Recipe {
    fn read(resource_type: &str, source: &Figment) -> anyhow::Result<Self> {
        let recipe: Self = source.extract_lossy().map_err(|error| anyhow!(explain(&error)))?;
        let Self { find, kubernetes: access, data, .. } = &recipe;
        ensure!(find.id.is_some() != find.data_source.is_some(), "it needs either `find.id` or `find.data_source`");
        ensure!(find.data_source.is_none() || find.absent.is_some(), "`find.data_source` needs `find.absent`");
        ensure!(find.absent.as_ref().is_none_or(|text| !text.trim().is_empty()), "`find.absent` is empty");
        ensure!(
            matches!(
                (&access.kubeconfig, &access.server, &access.token),
                (Some(_), None, None) | (None, Some(_), Some(_))
            ),
            "it needs either `kubernetes.kubeconfig`, or `kubernetes.server` and `kubernetes.token`"
        );
        let named = access.fields().map(|(field, attribute)| (field, &attribute.steps[0]));
        for (field, source) in named.chain(find.data_source.iter().map(|source| ("find.data_source", source))) {
            let meant = suggestion(source, data.keys().map(String::as_str));
            ensure!(
                data.contains_key(source),
                "`{field}` names {}, which has no table under `data`{meant}",
                quoted(source)
            );
        }
        Ok(Self { resource_type: resource_type.to_owned(), ..recipe })
    }

    /// Each attribute of the resource that it names, with the field that does.
    pub fn attributes(&self) -> Vec<(String, &Attribute)> {
        let Self { cluster, name, count, nodes, .. } = self;
        let single = [
            ("name.attribute", Some(&name.attribute)),
            ("name.live", name.live.as_ref()),
            ("name.prefix", name.prefix.as_ref()),
            ("size", Some(&self.size)),
            ("serial", self.serial.as_ref()),
            ("count.attribute", Some(&count.attribute)),
            ("count.live", count.live.as_ref()),
            ("count.initial", count.initial.as_ref()),
            ("count.min", count.min.as_ref()),
            ("count.max", count.max.as_ref()),
            ("count.zones", count.zones.as_ref()),
            ("status.attribute", self.status.as_ref().map(|status| &status.attribute)),
            ("nodes.labels", nodes.labels.as_ref()),
            ("nodes.taints", nodes.taints.as_ref()),
        ];
        let several: [(_, Vec<_>); 6] = [
            ("cluster.id", cluster.id.attributes().collect()),
            ("cluster.attributes", cluster.attributes.iter().collect()),
            ("immutable", self.immutable.iter().collect()),
            ("find.id", self.find.id.iter().flat_map(Pattern::attributes).collect()),
            ("nodes.pool_label_value", nodes.pool_label_value.attributes().collect()),
            ("undeletable", self.undeletable.keys().collect()),
        ];
        let fields = single.map(|(field, one)| (field, Vec::from_iter(one))).into_iter().chain(several);
        let arguments = self.data.iter().flat_map(|(source, arguments)| {
            arguments.iter().map(move |(name, value)| (format!("data.{source}.{name}"), value.attributes().collect()))
        });
        let all = fields.map(|(field, all)| (field.to_owned(), all)).chain(arguments);
        all.flat_map(|(field, all)| all.into_iter().map(move |one| (field.clone(), one))).collect()
    }
}

impl Settings {
    /// Those that are turned on.
    pub fn read_recipes(&self) -> anyhow::Result<Vec<Recipe>> {
        let mut choices = BTreeMap::from(BUILT_IN.map(|(name, _)| (name, &RecipeChoice::BuiltIn(true))));
        choices.extend(self.recipes.iter().map(|(name, choice)| (name.as_str(), choice)));
        let read = |name: &str, choice: &RecipeChoice| {
            let source = match (choice, BUILT_IN.iter().find(|(known, _)| *known == name)) {
                (RecipeChoice::File(path), _) => read_file(path)?,
                (RecipeChoice::BuiltIn(true), Some((_, text))) => read_text("the built-in recipe".to_owned(), text)?,
                (RecipeChoice::BuiltIn(false), Some(_)) => return Ok(None),
                (RecipeChoice::BuiltIn(_), None) => {
                    bail!("no built-in recipe has that name{}", suggestion(name, BUILT_IN.map(|(known, _)| known)))
                }
            };
            Recipe::read(name, &source).map(Some)
        };
        let explained = |(name, choice)| {
            let setting = || self.provenance.cite(&format!("recipes.{}", printable(name)));
            read(name, choice).with_context(|| format!("cannot use the recipe in {}", setting())).transpose()
        };
        choices.into_iter().filter_map(explained).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::load_from;

    fn names(settings: &str, variables: &[(&str, &str)]) -> anyhow::Result<Vec<String>> {
        Ok(load_from(settings, variables)
            .unwrap()
            .read_recipes()?
            .into_iter()
            .map(|recipe| recipe.resource_type)
            .collect())
    }

    #[test]
    fn each_built_in_recipe_is_on_until_it_is_turned_off() {
        assert_eq!(names("", &[]).unwrap(), BUILT_IN.map(|(name, _)| name));
        for off in ["false", " FALSE "] {
            assert_eq!(names("", &[("POOLSHIM_RECIPES__AWS_EKS_NODE_GROUP", off)]).unwrap().len(), BUILT_IN.len() - 1);
        }
        let misspelt = format!("{:#}", names("recipes.aws_eks_nodegroup = false", &[]).unwrap_err());
        assert!(misspelt.contains("did you mean `aws_eks_node_group`"), "{misspelt}");
    }

    #[test]
    fn a_bad_recipe_is_refused_with_its_field_and_the_nearest_valid_one() {
        for (from, to, words) in [
            (
                "pool_label =",
                "pool_lable =",
                "unknown setting `nodes.pool_lable` in a recipe; did you mean `pool_label`",
            ),
            ("size = \"instance_types\"", "", "missing field `size`"),
            ("\"instance_types\"", "\"instance_types[0]\"", "wrong value for `size`"),
            ("{cluster_name}:", "{cluster_name:", "`find.id`"),
            ("[data.aws_eks_cluster_auth]", "[data.aws_eks_cluster_aut]", "did you mean `aws_eks_cluster_aut`"),
            ("token =", "kubeconfig =", "either `kubernetes.kubeconfig`"),
        ] {
            let source = read_text("a recipe".to_owned(), &BUILT_IN[0].1.replace(from, to)).unwrap();
            let error = format!("{:#}", Recipe::read("any", &source).unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }
}
