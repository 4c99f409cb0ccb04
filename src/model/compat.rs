//! Which readers a table's or an export's Parquet must suit.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, refuse};

/// Which readers the Parquet files must suit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compat {
    /// Only current ones, which allows the smallest files.
    #[default]
    None,
    /// Also Hive 2.3, Impala and Spark 2.4.
    Hive,
}

impl Compat {
    pub(crate) fn is_none(&self) -> bool {
        *self == Self::None
    }
}

impl FromStr for Compat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "none" => Ok(Self::None),
            "hive" => Ok(Self::Hive),
            _ => refuse!("[`compat`] is hive or none, not '{text}'"),
        }
    }
}

impl fmt::Display for Compat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Hive => "hive",
        })
    }
}
