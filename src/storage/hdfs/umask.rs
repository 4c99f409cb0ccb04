//! The cluster's umask, which HDFS leaves to its clients to apply.

use std::path::{Path, PathBuf};

use quick_xml::Reader;
use quick_xml::events::Event;

use crate::error::{Result, refusal};

const PROPERTY: &str = "fs.permissions.umask-mode";
const USUAL: u32 = 0o022;

/// It reads the files that the client reads, which keeps their properties to itself.
pub(super) fn configured() -> Result<u32> {
    let home = || Some(PathBuf::from(std::env::var_os("HADOOP_HOME")?).join("etc/hadoop"));
    let folder = std::env::var_os("HADOOP_CONF_DIR").map(PathBuf::from);
    let mut umask = USUAL;
    for folder in folder.or_else(home).iter() {
        for file in ["core-site.xml", "hdfs-site.xml"].map(|name| folder.join(name)) {
            umask = in_file(&file)?.unwrap_or(umask);
        }
    }
    Ok(umask)
}

fn in_file(file: &Path) -> Result<Option<u32>> {
    if !file.exists() {
        return Ok(None);
    }
    let unreadable = |why: String| refusal!("cannot read {}: {why}", file.display());
    let xml = std::fs::read_to_string(file).map_err(|error| unreadable(error.to_string()))?;
    let value = property(&xml).map_err(|error| unreadable(error.to_string()))?;
    let no_umask = |text| {
        unreadable(format!(
            "its {PROPERTY} is '{text}', not a umask such as 027"
        ))
    };
    value
        .map(|text| parse(&text).ok_or_else(|| no_umask(text)))
        .transpose()
}

fn property(xml: &str) -> quick_xml::Result<Option<String>> {
    let mut reader = Reader::from_str(xml);
    let (mut name, mut value, mut found) = (String::new(), None, None);
    loop {
        match reader.read_event()? {
            Event::Start(tag) if tag.name().as_ref() == b"name" => {
                name = reader.read_text(tag.name())?.trim().into();
            }
            Event::Start(tag) if tag.name().as_ref() == b"value" => {
                value = Some(reader.read_text(tag.name())?.trim().to_owned());
            }
            Event::End(tag) if tag.name().as_ref() == b"property" => {
                let is_it = std::mem::take(&mut name) == PROPERTY;
                found = value.take().filter(|_| is_it).or(found);
            }
            Event::Eof => return Ok(found),
            _ => {}
        }
    }
}

/// In octal it says what is withheld, and as in `u=rwx,g=rx,o=` what is given.
fn parse(text: &str) -> Option<u32> {
    if let Ok(octal) = u32::from_str_radix(text, 8) {
        return Some(octal & 0o777);
    }
    let bits = |letters: &str, meanings: &[(char, u32)]| {
        let meaning = |letter| Some(meanings.iter().find(|(known, _)| *known == letter)?.1);
        letters
            .chars()
            .try_fold(0, |bits, letter| Some(bits | meaning(letter)?))
    };
    let mut given = 0;
    for clause in text.split(',') {
        let (who, what) = clause.trim().split_once('=')?;
        let who = bits(
            who,
            &[('u', 0o100), ('g', 0o010), ('o', 0o001), ('a', 0o111)],
        )?;
        given |= who * bits(what, &[('r', 4), ('w', 2), ('x', 1), ('-', 0)])?;
    }
    Some(!given & 0o777)
}
