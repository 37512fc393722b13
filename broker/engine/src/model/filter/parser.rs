//! RocketMQ's dialect of SQL92. From loosest to tightest: `OR`; `AND`; `=`, `<>`, `IS [NOT] NULL`;
//! `<`, `<=`, `>`, `>=`, `BETWEEN`, `IN` and the substring tests; `+`, `-` and `NOT`.

use std::cmp::Ordering;

use super::lexer::{Token, tokens};

/// Bounds the recursion of parsing, evaluating and dropping an expression.
const MAX_DEPTH: usize = 64;

const KEYWORDS: [&str; 12] = [
    "NOT",
    "AND",
    "OR",
    "BETWEEN",
    "IN",
    "TRUE",
    "FALSE",
    "NULL",
    "IS",
    "CONTAINS",
    "STARTSWITH",
    "ENDSWITH",
];

type Parsed<T = Expression> = Result<T, String>;
type Order = fn(Ordering) -> bool;
type Substring = fn(&str, &str) -> bool;

#[derive(Clone, Debug)]
pub(super) enum Expression {
    Property(String),
    Text(String),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    Null,
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
    IsNull(Box<Self>),
    Equal(Box<[Self; 2]>),
    Order(Box<[Self; 2]>, Order),
    In(String, Vec<String>),
    /// With whether the test must hold or must fail.
    Substring(Box<Self>, Substring, String, bool),
}

use Expression as E;

impl Expression {
    fn is_condition(&self) -> bool {
        !matches!(self, E::Property(_) | E::Text(_) | E::Integer(_) | E::Float(_) | E::Null)
    }

    fn into_condition(self) -> Parsed {
        let fits = self.is_condition() || matches!(self, E::Property(_));
        fits.then_some(self).ok_or("a value stands where a condition should".into())
    }

    fn number(&self) -> Option<f64> {
        match *self {
            E::Integer(integer) => Some(integer as f64),
            E::Float(float) => Some(float),
            _ => None,
        }
    }

    fn negated_if(self, negated: bool) -> Self {
        if negated { E::Not(self.into()) } else { self }
    }
}

pub(super) fn parse(text: &str) -> Parsed {
    let mut parser = Parser { tokens: tokens(text)?, next: 0, depth: 0 };
    let expression = parser.or()?.into_condition()?;
    if parser.next < parser.tokens.len() {
        Err(parser.expected("AND, OR or the end"))
    } else {
        Ok(expression)
    }
}

struct Parser<'a> {
    tokens: Vec<(Token<'a>, &'a str)>,
    next: usize,
    depth: usize,
}

impl Parser<'_> {
    fn expected(&self, what: &str) -> String {
        let place = self.tokens.get(self.next).map_or("the end".into(), |(_, rest)| crate::quoted(rest));
        format!("expected {what} at {place}")
    }

    /// Consumes the next token if it is this keyword or symbol.
    fn eat(&mut self, wanted: &str) -> bool {
        let found = matches!(self.tokens.get(self.next), Some((Token::Word(word) | Token::Symbol(word), _))
            if word.eq_ignore_ascii_case(wanted));
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, wanted: &str) -> Parsed<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(wanted)) }
    }

    fn text(&mut self) -> Parsed<String> {
        let Some((Token::Text(text), _)) = self.tokens.get(self.next) else {
            return Err(self.expected("a string in single quotes"));
        };
        self.next += 1;
        Ok(text.clone())
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let expression = parse(self);
        self.depth -= 1;
        expression
    }

    fn list(&mut self, separator: &str, term: fn(&mut Self) -> Parsed, join: fn(Vec<E>) -> E) -> Parsed {
        let first = term(self)?;
        if !self.eat(separator) {
            return Ok(first);
        }
        let mut terms = vec![first.into_condition()?, term(self)?.into_condition()?];
        while self.eat(separator) {
            terms.push(term(self)?.into_condition()?);
        }
        Ok(join(terms))
    }

    fn or(&mut self) -> Parsed {
        self.list("OR", |parser| parser.list("AND", Self::equality, E::And), E::Or)
    }

    fn equality(&mut self) -> Parsed {
        let left = self.comparison()?;
        if self.eat("IS") {
            let negated = self.eat("NOT");
            return self.expect("NULL").map(|()| E::IsNull(left.into()).negated_if(negated));
        }
        let negated = self.eat("<>");
        if !negated && !self.eat("=") {
            return Ok(left);
        }
        let sides = [left, self.comparison()?];
        if sides.iter().any(|side| matches!(side, E::Null)) {
            return Err("nothing equals NULL; write IS NULL or IS NOT NULL".into());
        }
        if sides.iter().any(E::is_condition)
            && sides.iter().any(|side| side.clone().into_condition().is_err())
        {
            return Err(
                "it compares a condition with a value; NOT binds tighter than =, so write NOT (a = 1)".into(),
            );
        }
        Ok(E::Equal(sides.into()).negated_if(negated))
    }

    fn comparison(&mut self) -> Parsed {
        let left = self.unary()?;
        let orders: [(&str, Order); 4] = [
            ("<", Ordering::is_lt),
            ("<=", Ordering::is_le),
            (">", Ordering::is_gt),
            (">=", Ordering::is_ge),
        ];
        if let Some((_, test)) = orders.into_iter().find(|(symbol, _)| self.eat(symbol)) {
            return order(left, test, self.unary()?);
        }
        let negated = self.eat("NOT");
        let substrings: [(&str, Substring); 3] = [
            ("CONTAINS", |text, part| text.contains(part)),
            ("STARTSWITH", |text, part| text.starts_with(part)),
            ("ENDSWITH", |text, part| text.ends_with(part)),
        ];
        if let Some((_, test)) = substrings.into_iter().find(|(keyword, _)| self.eat(keyword)) {
            Ok(E::Substring(left.into(), test, self.text()?, !negated))
        } else if self.eat("BETWEEN") {
            Ok(self.between(left)?.negated_if(negated))
        } else if self.eat("IN") {
            Ok(self.one_of(left)?.negated_if(negated))
        } else if negated {
            Err(self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH"))
        } else {
            Ok(left)
        }
    }

    fn between(&mut self, value: E) -> Parsed {
        let low = self.unary()?;
        self.expect("AND")?;
        let high = self.unary()?;
        if low.number().zip(high.number()).is_some_and(|(low, high)| low > high) {
            return Err("the bounds of BETWEEN are reversed".into());
        }
        Ok(E::And(vec![order(value.clone(), Ordering::is_ge, low)?, order(value, Ordering::is_le, high)?]))
    }

    fn one_of(&mut self, value: E) -> Parsed {
        let E::Property(name) = value else { return Err("only a property can stand before IN".into()) };
        self.expect("(")?;
        let mut choices = vec![self.text()?];
        while self.eat(",") {
            choices.push(self.text()?);
        }
        self.expect(")").map(|()| E::In(name, choices))
    }

    fn unary(&mut self) -> Parsed {
        if self.eat("NOT") {
            return Ok(E::Not(self.nested(Self::unary)?.into_condition()?.into()));
        }
        if self.eat("(") {
            let inner = self.nested(Self::or)?;
            return self.expect(")").map(|()| inner);
        }
        let sign = if self.eat("-") { Some(-1_i8) } else { self.eat("+").then_some(1) };
        let word = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
        let value = match (self.tokens.get(self.next).map(|(token, _)| token), sign) {
            (Some(Token::Integer(digits)), _) => {
                let signed = (digits * i128::from(sign.unwrap_or(1))).try_into();
                E::Integer(signed.map_err(|_| format!("{digits} does not fit in 64 bits"))?)
            }
            (Some(Token::Float(float)), _) => E::Float(float * f64::from(sign.unwrap_or(1))),
            (_, Some(_)) => return Err(self.expected("a number")),
            (Some(Token::Text(text)), _) => E::Text(text.clone()),
            (Some(Token::Word(name)), _) if word(name, "NULL") => E::Null,
            (Some(Token::Word(name)), _) if word(name, "TRUE") || word(name, "FALSE") => {
                E::Boolean(word(name, "TRUE"))
            }
            (Some(Token::Word(name)), _) if !KEYWORDS.iter().any(|keyword| word(name, keyword)) => {
                E::Property((*name).into())
            }
            _ => return Err(self.expected("a property or a value")),
        };
        self.next += 1;
        Ok(value)
    }
}

fn order(left: E, test: Order, right: E) -> Parsed {
    let sides = [left, right];
    let orderable = sides.iter().all(|side| matches!(side, E::Property(_) | E::Integer(_) | E::Float(_)));
    orderable.then(|| E::Order(sides.into(), test)).ok_or("only numbers and properties can be ordered".into())
}
