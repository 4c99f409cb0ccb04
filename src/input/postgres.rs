//! PostgreSQL's array literals, such as `{a,"b c",NULL}`.

/// The outermost level as a JSON array of texts and nulls; `None` if it is no array literal.
pub(super) fn to_json(literal: &str) -> Option<String> {
    // An array that does not start at 1 has its bounds in front: `[0:1]={a,b}`.
    let bounds = literal
        .split_once("]=")
        .filter(|_| literal.starts_with('['));
    let literal = bounds.map_or(literal, |(_, rest)| rest);
    let mut rest = literal
        .trim()
        .strip_prefix('{')?
        .strip_suffix('}')?
        .trim_start();
    let mut items = Vec::new();
    while !rest.is_empty() {
        let (item, after) = rest.split_at(item_length(rest)?);
        let item = item.trim();
        items.push(match item.strip_prefix('"') {
            Some(quoted) => Some(unescape(quoted.strip_suffix('"')?)),
            None => (!item.eq_ignore_ascii_case("null")).then(|| item.to_owned()),
        });
        rest = after.strip_prefix(',').unwrap_or(after);
    }
    serde_json::to_string(&items).ok()
}

/// The bytes up to the first comma outside quotes and braces.
fn item_length(text: &str) -> Option<usize> {
    let mut depth = 0_u32;
    let mut is_quoted = false;
    let mut bytes = text.bytes().enumerate();
    while let Some((place, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next()?,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'{' => depth += 1,
            b'}' => depth = depth.checked_sub(1)?,
            b',' if depth == 0 => return Some(place),
            _ => {}
        }
    }
    (depth == 0 && !is_quoted).then_some(text.len())
}

fn unescape(text: &str) -> String {
    let mut chars = text.chars();
    std::iter::from_fn(|| match chars.next()? {
        '\\' => chars.next(),
        other => Some(other),
    })
    .collect()
}
