//! Users' secrets: reading them from files, and refusing those that were never filled in. Anyone
//! who has seen the template of a configuration would know such a secret.

use super::user::User;

/// How shells, template engines and secret stores mark a place for a value.
const VARIABLE_MARKS: [(&str, &str); 7] =
    [("${", "}"), ("$(", ")"), ("{{", "}}"), ("<%", "%>"), ("#{", "}"), ("%{", "}"), ("ENC[", "]")];
/// The same, but common enough in random text that they count only around a whole name.
const NAME_MARKS: [(&str, &str); 8] =
    [("$", ""), ("$env:", ""), ("env:", ""), ("%", "%"), ("@", "@"), ("__", "__"), ("{", "}"), ("<", ">")];
/// What examples say, and what templates print for a missing value; as lowercase letters and digits.
const EXAMPLES: [&str; 13] = [
    "putalongrandomtexthere",
    "alongrandomtext",
    "changeme",
    "changeit",
    "replaceme",
    "placeholder",
    "yoursecrethere",
    "yourpasswordhere",
    "todo",
    "novalue",
    "null",
    "none",
    "undefined",
];

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-. ".contains(letter))
}

fn between<'a>(text: &'a str, (opening, closing): (&str, &str)) -> Option<&'a str> {
    text.trim().strip_prefix(opening)?.strip_suffix(closing)
}

/// Whether nobody would have chosen this as a secret.
fn is_placeholder(secret: &str) -> bool {
    let letters = secret.replace(|letter: char| !letter.is_alphanumeric(), "").to_lowercase();
    EXAMPLES.contains(&&*letters) || VARIABLE_MARKS.iter().any(|&marks| between(secret, marks).is_some())
}

/// A real secret may look like this by chance. It can then be given in a file.
fn may_have_variable(secret: &str) -> bool {
    let contains = |&(opening, closing): &(&str, &str)| {
        secret.split_once(opening).is_some_and(|(_, rest)| rest.contains(closing))
    };
    VARIABLE_MARKS.iter().any(contains)
        || NAME_MARKS.iter().any(|&marks| between(secret, marks).is_some_and(is_name))
}

/// The secret of the user called `name`, or what is wrong. That never quotes the secret.
pub(super) fn secret_of(name: &str, user: &User) -> Result<String, String> {
    let Some(path) = &user.secret_file else {
        if user.secret.trim().is_empty() {
            return Err(format!("the user {name} has no secret"));
        }
        if is_placeholder(&user.secret) || may_have_variable(&user.secret) {
            return Err(format!(
                "the secret of the user {name} looks like a variable or a placeholder, and nothing in the \
                 configuration is expanded: put the real secret in a file, and name that as secret_file"
            ));
        }
        return Ok(user.secret.clone());
    };
    if !user.secret.is_empty() {
        return Err(format!("the user {name} has both secret and secret_file: remove one"));
    }
    let file = format!("{}, the secret_file of the user {name}", path.display());
    let text = std::fs::read_to_string(path).map_err(|cause| format!("cannot read {file}: {cause}"))?;
    // Editors add these unasked.
    let secret = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if secret.trim().is_empty() {
        return Err(format!("{file}, is empty"));
    }
    if secret.contains('\n') {
        return Err(format!("{file}, has more than one line"));
    }
    if is_placeholder(secret) {
        return Err(format!("{file}, holds a variable or a placeholder, and not a secret"));
    }
    Ok(secret.into())
}
