//! One profile of the files in `~/.aws`.

use std::collections::HashMap;
use std::env;
use std::io::ErrorKind;
use std::path::PathBuf;

use ini::Ini;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

use crate::error::{Result, refuse};

const PROFILE: &str = "AWS_PROFILE";
/// These get their keys from a service or a program.
const UNREAD: [&str; 4] = [
    "role_arn",
    "sso_session",
    "sso_start_url",
    "credential_process",
];

pub(super) fn named() -> Option<String> {
    env::var(PROFILE).ok().filter(|name| !name.is_empty())
}

/// Adds the profile's region and endpoint where `builder` has none, and its keys if they are needed.
pub(super) fn complete(mut builder: AmazonS3Builder, needs_keys: bool) -> Result<AmazonS3Builder> {
    let name = named().unwrap_or("default".into());
    let Some(settings) = settings(&name)? else {
        if needs_keys && named().is_some() {
            refuse!("{PROFILE} is '{name}', but the files in ~/.aws have no such profile");
        }
        return Ok(builder);
    };
    for (setting, key) in [("region", Key::Region), ("endpoint_url", Key::Endpoint)] {
        if let (Some(value), None) = (settings.get(setting), builder.get_config_value(&key)) {
            builder = builder.with_config(key, value);
        }
    }
    if !needs_keys {
        return Ok(builder);
    }
    if let Some(setting) = UNREAD.iter().find(|name| settings.contains_key(**name)) {
        refuse!(
            "the AWS profile '{name}' has {setting}, and only keys are read from a profile; \
             set the variables that `aws configure export-credentials --format env` prints"
        );
    }
    for (setting, key) in [
        ("aws_access_key_id", Key::AccessKeyId),
        ("aws_secret_access_key", Key::SecretAccessKey),
        ("aws_session_token", Key::Token),
    ] {
        if let Some(value) = settings.get(setting) {
            builder = builder.with_config(key, value);
        }
    }
    Ok(builder)
}

/// `None` if neither file has the profile. As in the AWS tools, `credentials` wins over `config`.
fn settings(name: &str) -> Result<Option<HashMap<String, String>>> {
    let mut settings = None;
    for (variable, file, prefix) in [
        ("AWS_CONFIG_FILE", "config", "profile "),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials", ""),
    ] {
        let usual = || Some(PathBuf::from(env::var_os("HOME")?).join(".aws").join(file));
        let Some(path) = env::var_os(variable).map(PathBuf::from).or_else(usual) else {
            continue;
        };
        let sections = match Ini::load_from_file_noescape(&path) {
            Ok(sections) => sections,
            Err(ini::Error::Io(error)) if error.kind() == ErrorKind::NotFound => continue,
            Err(ini::Error::Io(error)) => refuse!("cannot read {}: {error}", path.display()),
            // The parser's own words might quote a secret.
            Err(ini::Error::Parse(error)) => {
                refuse!(
                    "cannot read {}: line {} is no setting",
                    path.display(),
                    error.line
                )
            }
        };
        let plain = sections.section(Some(name)).filter(|_| name == "default");
        if let Some(section) = sections.section(Some(format!("{prefix}{name}"))).or(plain) {
            let pairs = section
                .iter()
                .map(|(key, value)| (key.to_lowercase(), value.to_owned()));
            settings.get_or_insert_with(HashMap::new).extend(pairs);
        }
    }
    Ok(settings)
}
