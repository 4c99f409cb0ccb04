//! A source table's folder in a lake. Letters, digits, `_` and `-` stay, and any other byte is `~` and two
//! hexadecimal digits, which needs no escape in a shell, a URL or a Delta log.

use percent_encoding::percent_decode_str;
use xxhash_rust::xxh3::xxh3_64;

/// File systems take 255.
const MOST_BYTES: usize = 200;

/// `parts` are the table's name, after its schema's if it needs that.
pub(super) fn folder_of(parts: &[String]) -> String {
    let escaped = |part: &String| {
        let mut folder = String::new();
        for own in part.chars() {
            // Readers skip a folder that starts with `_`, and a table keeps its own files in such.
            if own.is_alphanumeric() || (matches!(own, '_' | '-') && !folder.is_empty()) {
                folder.push(own);
            } else {
                folder.extend(own.to_string().bytes().map(|byte| format!("~{byte:02X}")));
            }
        }
        folder
    };
    let folder = Vec::from_iter(parts.iter().map(escaped)).join(".");
    match folder.len() > MOST_BYTES {
        true => format!(
            "{}-{:016x}",
            &folder[..folder.floor_char_boundary(MOST_BYTES)],
            xxh3_64(folder.as_bytes())
        ),
        false => folder,
    }
}

pub(super) fn name_of(folder: &str) -> String {
    let encoded = folder.replace('%', "%25").replace('~', "%");
    let name = percent_decode_str(&encoded).decode_utf8().map(String::from);
    let is_ours = |name: &String| name.contains('%') == folder.contains("~25");
    name.ok().filter(is_ours).unwrap_or_else(|| folder.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_is_one_folder_and_reads_back() {
        for (parts, folder) in [
            (&["Shop_members"][..], "Shop_members"),
            (&["sales", "订单"], "sales.订单"),
            (&["../a b"], "~2E~2E~2Fa~20b"),
            (&["_delta_log"], "~5Fdelta_log"),
            (&["5%~"], "5~25~7E"),
        ] {
            let parts: Vec<_> = parts.iter().map(|part| part.to_string()).collect();
            assert_eq!(folder_of(&parts), folder);
            assert_eq!(name_of(folder), parts.join("."));
        }
        assert_eq!(name_of("backup~"), "backup~");
        let long = |last: &str| folder_of(&["?".repeat(63), "?".repeat(62) + last]);
        assert!(long("a") != long("b") && long("a").len() < 255);
    }
}
