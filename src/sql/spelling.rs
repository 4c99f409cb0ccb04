//! Lets a column's name be typed in any case.

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::model::same_name;

/// DataFusion lowers unquoted names, so `id` would miss a column spelled `Id`. Where that is the
/// error, this quotes the name as the column spells it, and says so.
pub(super) fn respell(tokens: &mut [TokenWithSpan], error: &DataFusionError) -> bool {
    let DataFusionError::SchemaError(error, _) = error.find_root() else {
        return false;
    };
    let SchemaError::FieldNotFound {
        field,
        valid_fields,
    } = error.as_ref()
    else {
        return false;
    };
    let is_meant = |valid: &&datafusion::common::Column| {
        valid.name != field.name
            && same_name(&valid.name, &field.name)
            && (field.relation.is_none() || field.relation == valid.relation)
    };
    let Some(meant) = valid_fields.iter().find(is_meant) else {
        return false;
    };
    let places: Vec<_> = (0..tokens.len())
        .filter(|place| !matches!(tokens[*place].token, Token::Whitespace(_)))
        .collect();
    let mut has_changed = false;
    for (index, &place) in places.iter().enumerate() {
        let near = |offset: isize| {
            index
                .checked_add_signed(offset)
                .and_then(|index| places.get(index))
                .map(|place| &tokens[*place].token)
        };
        let is_name = |token: Option<&Token>, name: &str| matches!(token, Some(Token::Word(word)) if same_name(&word.value, name));
        let is_bare = matches!(near(0), Some(Token::Word(word)) if word.quote_style.is_none());
        // Not a function, a typed literal or a table.
        let is_column = !matches!(
            near(1),
            Some(Token::LParen | Token::SingleQuotedString(_) | Token::Period)
        ) && !is_name(near(-1), "from");
        let is_of_relation = match &field.relation {
            Some(relation) => {
                near(-1) == Some(&Token::Period) && is_name(near(-2), relation.table())
            }
            None => near(-1) != Some(&Token::Period),
        };
        if is_bare && is_name(near(0), &field.name) && is_column && is_of_relation {
            (tokens[place].token, has_changed) = (Token::make_word(&meant.name, Some('"')), true);
        }
    }
    has_changed
}
