//! JSON by value. Part of the format, since a `json` column is hashed in this spelling.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

const MAX_DEPTH: usize = 128;

/// One spelling for all the texts of one value: no spaces, members by name, the fewest escapes, and numbers
/// as their significant digits and an exponent. `None` if the text is not JSON.
pub(crate) fn canonical(text: &str) -> Option<String> {
    let mut out = String::with_capacity(text.len());
    write(serde_json::from_str(text).ok()?, 0, &mut out)?;
    Some(out)
}

fn write(value: &RawValue, depth: usize, out: &mut String) -> Option<()> {
    let text = value.get();
    match text.as_bytes().first()? {
        b'[' | b'{' if depth == MAX_DEPTH => return None,
        b'[' => {
            out.push('[');
            for (index, item) in serde_json::from_str::<Vec<_>>(text)
                .ok()?
                .into_iter()
                .enumerate()
            {
                out.extend((index > 0).then_some(','));
                write(item, depth + 1, out)?;
            }
            out.push(']');
        }
        b'{' => {
            out.push('{');
            let members: BTreeMap<String, _> = serde_json::from_str(text).ok()?;
            for (index, (name, member)) in members.into_iter().enumerate() {
                out.extend((index > 0).then_some(','));
                out.push_str(&serde_json::to_string(&name).ok()?);
                out.push(':');
                write(member, depth + 1, out)?;
            }
            out.push('}');
        }
        b'"' if text.contains('\\') => {
            let content: String = serde_json::from_str(text).ok()?;
            out.push_str(&serde_json::to_string(&content).ok()?);
        }
        b'-' | b'0'..=b'9' => out.push_str(&number(text)?),
        _ => out.push_str(text),
    }
    Some(())
}

fn number(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let digits = digits.trim_start_matches(['-', '0']);
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Some("0".into());
    }
    let shift = (digits.len() - significant.len()) as i64 - fraction.len() as i64;
    let exponent = exponent.parse::<i64>().ok()?.checked_add(shift)?;
    let sign = if text.starts_with('-') { "-" } else { "" };
    Some(format!("{sign}{significant}e{exponent}"))
}

#[cfg(test)]
mod tests {
    use super::canonical;

    #[test]
    fn spelling_is_no_part_of_a_value() {
        let spelled = r#" {"b": [1.50, -0.0, 12E+2, null], "a": "\u00e9\/ x"} "#;
        assert_eq!(
            canonical(spelled).unwrap(),
            r#"{"a":"é/ x","b":[15e-1,0,12e2,null]}"#
        );
        assert_ne!(
            canonical("12345678901234567890123"),
            canonical("12345678901234567890124")
        );
        assert_eq!(canonical("{oops"), None);
    }
}
