//! Splits an SQL92 filter into tokens.

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword or a property's name.
    Word(&'a str),
    Text(String),
    Integer(i128),
    Float(f64),
    Symbol(&'static str),
}

const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];

/// Gives each token with the text from its start on, for an error to point at.
pub(super) fn tokens(mut rest: &str) -> Result<Vec<(Token<'_>, &str)>, String> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        let Some(first) = rest.chars().next() else { return Ok(tokens) };
        let (token, length) = if rest.starts_with("--") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
            continue;
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").ok_or("a comment is not closed")?.1;
            continue;
        } else if first == '\'' {
            text(rest)?
        } else if first.is_ascii_digit() || first == '.' {
            number(rest)?
        } else if is_word_character(first) {
            let length = rest.find(|c| !is_word_character(c)).unwrap_or(rest.len());
            (Token::Word(&rest[..length]), length)
        } else {
            let symbol = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol));
            let hint = if first == '!' { "; write <> for inequality" } else { "" };
            let symbol = symbol.ok_or_else(|| format!("{first:?} has no meaning here{hint}"))?;
            (Token::Symbol(symbol), symbol.len())
        };
        tokens.push((token, rest));
        rest = &rest[length..];
    }
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$'
}

fn text(source: &str) -> Result<(Token<'_>, usize), String> {
    let mut end = 1;
    loop {
        end += source[end..].find('\'').ok_or("a string is not closed")? + 1;
        if !source[end..].starts_with('\'') {
            return Ok((Token::Text(source[1..end - 1].replace("''", "'")), end));
        }
        end += 1;
    }
}

fn number(source: &str) -> Result<(Token<'_>, usize), String> {
    let mut previous = ' ';
    let ends_number = |c: char| {
        let signs_exponent =
            matches!(std::mem::replace(&mut previous, c), 'e' | 'E') && matches!(c, '+' | '-');
        !(c.is_ascii_alphanumeric() || c == '.' || signs_exponent)
    };
    let digits = &source[..source.find(ends_number).unwrap_or(source.len())];
    let integer = digits.strip_suffix(['l', 'L']).unwrap_or(digits).parse().map(Token::Integer);
    let token = integer.or_else(|_| digits.parse().map(Token::Float));
    Ok((token.map_err(|_| format!("{} is not a number", crate::quoted(digits)))?, digits.len()))
}
