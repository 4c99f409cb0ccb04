//! The differences in a key's text that its source overlooks, so that `Bob` and `bob` are one key there.

use serde::{Deserialize, Serialize};

/// Each is small enough for a server to be asked about the whole of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Overlooked {
    Case,
    LatinCase,
    GreekCase,
    CyrillicCase,
    Accents,
    TrailingSpaces,
}

impl Overlooked {
    pub(crate) const ALL: [Self; 6] = [
        Self::Case,
        Self::LatinCase,
        Self::GreekCase,
        Self::CyrillicCase,
        Self::Accents,
        Self::TrailingSpaces,
    ];

    /// Two texts that differ in just this way, letter for letter.
    pub(crate) fn texts(self) -> [&'static str; 2] {
        match self {
            Self::Case => ["ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz"],
            Self::LatinCase => [
                "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝ",
                "àáâãäåæçèéêëìíîïñòóôõöøùúûüý",
            ],
            Self::GreekCase => ["ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", "αβγδεζηθικλμνξοπρστυφχψω"],
            Self::CyrillicCase => [
                "АБВГДЕЁЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯ",
                "абвгдеёжзийклмнопрстуфхцчшщъыьэюя",
            ],
            Self::Accents => ["àáâãäåçèéêëìíîïñòóôõöùúûüý", "aaaaaaceeeeiiiinooooouuuuy"],
            Self::TrailingSpaces => ["a ", "a"],
        }
    }

    pub(super) fn fold(self, mut text: String) -> String {
        let [from, to] = self.texts();
        let letter = |own: char| {
            let mut pairs = from.chars().zip(to.chars());
            pairs.find(|pair| pair.0 == own).map_or(own, |pair| pair.1)
        };
        match self {
            Self::Case => text.make_ascii_lowercase(),
            Self::TrailingSpaces => text.truncate(text.trim_end_matches(' ').len()),
            _ if text.is_ascii() => {}
            _ => text = text.chars().map(letter).collect(),
        }
        text
    }
}
