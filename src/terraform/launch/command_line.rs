//! What Terraform is being asked to do. Pure.

use crate::config::Variables;

/// Those that configure providers. Never `init`, which would then install none.
const INTERPOSED: [&str; 6] = ["plan", "apply", "destroy", "refresh", "import", "test"];
/// The flags of `apply` whose value may be the next argument.
const TAKE_A_VALUE: [&str; 15] = [
    "var",
    "var-file",
    "target",
    "target-file",
    "exclude",
    "exclude-file",
    "replace",
    "invoke",
    "parallelism",
    "lock-timeout",
    "state",
    "state-out",
    "backup",
    "deprecation",
    "json-into",
];

#[derive(Debug, Default)]
pub struct CommandLine {
    pub directory: Option<String>,
    subcommand: String,
    /// Each without its dashes, and with its value.
    flags: Vec<(String, Option<String>)>,
    operands: Vec<String>,
}

impl CommandLine {
    pub fn parse(arguments: &[String], variables: Variables) -> Self {
        let position = arguments.iter().position(|argument| !argument.is_empty() && !argument.starts_with('-'));
        let (global, rest) = arguments.split_at(position.unwrap_or(arguments.len()));
        let Some((subcommand, own)) = rest.split_first() else { return Self::default() };
        let directory = global.iter().find_map(|flag| flag.strip_prefix("-chdir=")).map(str::to_owned);
        let mut line = Self { directory, subcommand: subcommand.clone(), ..Self::default() };

        let added = [format!("TF_CLI_ARGS_{subcommand}"), "TF_CLI_ARGS".to_owned()];
        let added = added.iter().filter_map(|name| shlex::split(&variables(name)?)).flatten();
        let mut words = global.iter().cloned().chain(added).chain(own.iter().cloned());
        while let Some(word) = words.next() {
            let flag = word.trim_start_matches('-');
            match flag.split_once('=') {
                _ if word == "--" => line.operands.extend(&mut words),
                _ if flag == word => line.operands.push(word),
                Some((name, value)) => line.flags.push((name.to_owned(), Some(value.to_owned()))),
                None => {
                    line.flags.push((flag.to_owned(), TAKE_A_VALUE.contains(&flag).then(|| words.next()).flatten()));
                }
            }
        }
        line
    }

    /// As Go reads a boolean flag: the last one counts.
    fn is_set(&self, flag: &str) -> bool {
        let is_false = |value: &String| matches!(value.to_lowercase().as_str(), "0" | "f" | "false");
        self.flags
            .iter()
            .rfind(|(name, _)| name == flag)
            .is_some_and(|(_, value)| !value.as_ref().is_some_and(is_false))
    }

    pub fn is_interposed(&self) -> bool {
        INTERPOSED.contains(&self.subcommand.as_str()) && !self.is_set("help") && !self.is_set("h")
    }

    pub fn applies(&self) -> bool {
        self.subcommand == "apply" && !self.destroys()
    }

    /// With a saved plan, the plan decides and not the flag.
    pub fn destroys(&self) -> bool {
        self.subcommand == "destroy" || (self.is_set("destroy") && self.saved_plan().is_none())
    }

    /// Whether it leaves some resources out.
    pub fn is_targeted(&self) -> bool {
        self.flags.iter().any(|(name, _)| name.starts_with("target") || name.starts_with("exclude"))
    }

    pub fn is_auto_approved(&self) -> bool {
        self.is_set("auto-approve")
    }

    pub fn replaces(&self) -> bool {
        self.is_set("replace")
    }

    pub fn saved_plan(&self) -> Option<&str> {
        self.operands.last().filter(|_| self.subcommand == "apply").map(String::as_str)
    }

    /// The flags that set input variables.
    pub fn inputs(&self) -> impl Iterator<Item = String> {
        let inputs = self.flags.iter().filter(|(name, _)| name == "var" || name == "var-file");
        inputs.filter_map(|(name, value)| Some(format!("-{name}={}", value.as_ref()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str, added: &str) -> CommandLine {
        CommandLine::parse(&shlex::split(line).unwrap(), &|name| {
            (name == "TF_CLI_ARGS_apply").then(|| added.to_owned())
        })
    }

    #[test]
    fn a_saved_plan_is_told_from_a_flag_s_value() {
        for (line, added, plan) in [
            ("apply -auto-approve my.plan", "", Some("my.plan")),
            ("-chdir=infra apply --parallelism 3 -var 'a=b c'", "", None),
            ("apply -var-file x.tfvars -- -odd", "", Some("-odd")),
            ("apply", "-input=false 'from variable'", Some("from variable")),
            ("apply -destroy my.plan", "", Some("my.plan")),
            ("plan -out my.plan", "", None),
        ] {
            let parsed = parse(line, added);
            assert_eq!((parsed.saved_plan(), parsed.destroys()), (plan, false), "{line}");
        }
    }

    #[test]
    fn only_commands_that_configure_providers_are_interposed() {
        for (line, expected) in
            [("-chdir=plan init", false), ("-chdir=x plan", true), ("apply -help", false), ("", false)]
        {
            assert_eq!(parse(line, "").is_interposed(), expected, "{line}");
        }
        assert!(parse("apply", "-destroy").destroys() && !parse("apply -destroy=false", "-destroy").destroys());
    }
}
