//! `completions` and `man`, both made from the definitions of the commands.

use std::collections::HashSet;

use clap::{Arg, Args, Command, CommandFactory};
use clap_complete::Shell;

use super::Arguments;
use super::console::Console;
use crate::Result;
use crate::error::refusal;
use crate::output::writer::cannot_write;

#[derive(Args)]
pub(super) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self, console: &mut Console) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "zipper", &mut script);
        console.text(&String::from_utf8_lossy(&script))
    }
}

#[derive(Args)]
pub(super) struct Man {
    /// Print the page of one command
    command: Vec<String>,
    /// Print every command as Markdown
    #[arg(long, conflicts_with = "command")]
    markdown: bool,
}

impl Man {
    pub(super) fn run(self, console: &mut Console) -> Result<()> {
        let mut root = Arguments::command().disable_help_subcommand(true);
        root.build();
        if self.markdown {
            return console.text(&markdown(&root));
        }
        let command = self
            .command
            .iter()
            .try_fold(&root, |command, name| command.find_subcommand(name));
        let command =
            command.ok_or_else(|| refusal!("there is no command '{}'", self.command.join(" ")))?;
        let mut page = Vec::new();
        let source = concat!("zipper ", env!("CARGO_PKG_VERSION"));
        clap_mangen::Man::new(command.clone())
            .source(source)
            .render(&mut page)
            .map_err(cannot_write)?;
        console.text(&String::from_utf8_lossy(&page))
    }
}

/// Each group of options that commands share is listed once, after the commands.
fn markdown(root: &Command) -> String {
    let about = root
        .get_long_about()
        .map(ToString::to_string)
        .unwrap_or_default();
    let mut page = format!("# Commands\n\n<!-- Made by `zipper man --markdown`. -->\n\n{about}\n");
    let (mut groups, mut seen) = (String::new(), HashSet::new());
    let leaves = root.get_subcommands().flat_map(|command| {
        if command.has_subcommands() {
            command.get_subcommands().collect()
        } else {
            vec![command]
        }
    });
    for command in leaves.filter(|command| command.get_name() != "help") {
        let name = command.get_bin_name().unwrap_or_default();
        let [about, example] = [command.get_about(), command.get_after_help()]
            .map(|text| text.map(ToString::to_string).unwrap_or_default());
        let example: String = example
            .lines()
            .skip(1)
            .map(|line| format!("{}\n", line.trim()))
            .collect();
        page += &format!(
            "\n## {name}\n\n{about}.\n\n```sh\n{example}```\n{}",
            table(command, None)
        );
        let mut headings: Vec<_> = command
            .get_arguments()
            .filter_map(Arg::get_help_heading)
            .collect();
        headings.dedup();
        let short = |heading: &str| heading.split(" (").next().unwrap_or_default().to_owned();
        let links: Vec<_> = headings
            .iter()
            .map(|heading| {
                format!(
                    "[{}](#{})",
                    short(heading).to_lowercase(),
                    short(heading).to_lowercase().replace(' ', "-")
                )
            })
            .collect();
        page += &format!("\nAlso: {}.\n", links.join(", "));
        for heading in headings.into_iter().filter(|heading| seen.insert(*heading)) {
            groups += &format!("\n## {}\n{}", short(heading), table(command, Some(heading)));
        }
    }
    page + &groups
}

fn table(command: &Command, heading: Option<&str>) -> String {
    let row = |argument: &Arg| {
        let choices: Vec<_> = argument
            .get_possible_values()
            .iter()
            .map(|value| value.get_name().to_owned())
            .collect();
        let choices = if choices.is_empty() || !argument.get_action().takes_values() {
            String::new()
        } else {
            format!(". One of {}", choices.join(", "))
        };
        let help = argument
            .get_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        format!(
            "| `{}` | {} |\n",
            argument.to_string().replace('|', "\\|"),
            (help + &choices).replace('|', "\\|")
        )
    };
    let rows: String = command
        .get_arguments()
        .filter(|argument| argument.get_help_heading() == heading && argument.get_id() != "help")
        .map(row)
        .collect();
    if rows.is_empty() {
        rows
    } else {
        format!("\n| Argument | Meaning |\n|---|---|\n{rows}")
    }
}
