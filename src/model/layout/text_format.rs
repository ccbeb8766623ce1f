//! Protobuf's text format, read without a schema.

use std::iter::Peekable;
use std::str::Chars;

const MAX_DEPTH: usize = 32;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct TextError {
    pub line: usize,
    pub problem: String,
}

type Result<T> = std::result::Result<T, TextError>;

/// Each element of a list is a field of its own, as if the name had been repeated.
#[derive(Debug, PartialEq)]
pub struct Field {
    pub name: String,
    line: usize,
    value: Value,
}

#[derive(Debug, PartialEq)]
enum Value {
    Text(String),
    /// A number, a boolean or an enum's name.
    Word(String),
    Message(Vec<Field>),
}

impl Field {
    pub fn error(&self, problem: &str) -> TextError {
        TextError { line: self.line, problem: format!("`{:.100}` {problem}", self.name) }
    }

    pub fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.error("must be text in straight quotes")),
        }
    }

    pub fn integer(&self) -> Result<i64> {
        self.word().and_then(|word| word.parse().ok()).ok_or_else(|| self.error("must be a whole number"))
    }

    pub fn boolean(&self) -> Result<bool> {
        match self.word() {
            Some("true" | "True" | "t" | "1") => Ok(true),
            Some("false" | "False" | "f" | "0") => Ok(false),
            _ => Err(self.error("must be true or false")),
        }
    }

    pub fn fields(&self) -> Result<&[Field]> {
        match &self.value {
            Value::Message(fields) => Ok(fields),
            _ => Err(self.error("must have its settings in braces")),
        }
    }

    fn word(&self) -> Option<&str> {
        if let Value::Word(word) = &self.value { Some(word) } else { None }
    }
}

pub fn parse(text: &str) -> Result<Vec<Field>> {
    Parser { rest: text.chars().peekable(), line: 1 }.message(None, 0)
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
}

impl Parser<'_> {
    /// Reads up to and including `end`, or else to the end of the text.
    fn message(&mut self, end: Option<char>, depth: usize) -> Result<Vec<Field>> {
        if depth > MAX_DEPTH {
            return Err(self.expected("fewer levels of braces"));
        }
        let mut fields = Vec::new();
        while self.peek() != end {
            let (line, name) = (self.line, self.word("a setting's name, or a closing brace")?);
            let has_colon = self.take(':');
            if !has_colon && !matches!(self.peek(), Some('{' | '<' | '[')) {
                return Err(self.expected(&format!("a colon after `{name:.100}`")));
            }
            let values = if self.take('[') { self.list(depth)? } else { vec![self.value(depth)?] };
            fields.extend(values.into_iter().map(|value| Field { name: name.clone(), line, value }));
            _ = self.take(',') || self.take(';');
        }
        self.rest.next();
        Ok(fields)
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        while !self.take(']') {
            values.push(self.value(depth)?);
            if !self.take(',') && self.peek() != Some(']') {
                return Err(self.expected("a comma or a closing bracket"));
            }
        }
        Ok(values)
    }

    fn value(&mut self, depth: usize) -> Result<Value> {
        for (start, end) in [('{', '}'), ('<', '>')] {
            if self.take(start) {
                return self.message(Some(end), depth + 1).map(Value::Message);
            }
        }
        if !matches!(self.peek(), Some('"' | '\'')) {
            return self.word("a value").map(Value::Word);
        }
        // Strings side by side are one string.
        let mut bytes = Vec::new();
        while let Some(quote @ ('"' | '\'')) = self.peek() {
            self.rest.next();
            self.string(quote, &mut bytes)?;
        }
        String::from_utf8(bytes).map(Value::Text).map_err(|_| self.expected("text in UTF-8"))
    }

    fn string(&mut self, quote: char, bytes: &mut Vec<u8>) -> Result<()> {
        loop {
            match self.rest.next_if(|&c| c != '\n') {
                None => return Err(self.expected("a closing quote")),
                Some(c) if c == quote => return Ok(()),
                Some('\\') => bytes.extend(self.escape().ok_or_else(|| self.expected("a valid escape"))?),
                Some(c) => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
    }

    fn escape(&mut self) -> Option<Vec<u8>> {
        if self.rest.peek()?.is_digit(8) {
            return Some(vec![self.digits(8, 3)?.try_into().ok()?]);
        }
        let character = match self.rest.next()? {
            'x' => return Some(vec![self.digits(16, 2)?.try_into().ok()?]),
            'u' => char::from_u32(self.digits(16, 4)?)?,
            'U' => char::from_u32(self.digits(16, 8)?)?,
            same @ ('\\' | '\'' | '"' | '?') => same,
            letter => "\x07\x08\x0c\n\r\t\x0b".chars().nth("abfnrtv".find(letter)?)?,
        };
        Some(character.to_string().into_bytes())
    }

    fn digits(&mut self, radix: u32, most: usize) -> Option<u32> {
        let digits: String =
            std::iter::from_fn(|| self.rest.next_if(|c| c.is_digit(radix))).take(most).collect();
        u32::from_str_radix(&digits, radix).ok()
    }

    fn word(&mut self, wanted: &str) -> Result<String> {
        let is_part = |c: &char| c.is_ascii_alphanumeric() || "_+-.".contains(*c);
        let word: String = std::iter::from_fn(|| self.rest.next_if(is_part)).collect();
        if word.is_empty() { Err(self.expected(wanted)) } else { Ok(word) }
    }

    /// The next character that is neither a space nor in a comment.
    fn peek(&mut self) -> Option<char> {
        let mut is_comment = false;
        while let Some(c) = self.rest.next_if(|&c| is_comment || c == '#' || c.is_whitespace()) {
            is_comment = c != '\n' && (is_comment || c == '#');
            self.line += usize::from(c == '\n');
        }
        self.rest.peek().copied()
    }

    fn take(&mut self, wanted: char) -> bool {
        self.peek() == Some(wanted) && self.rest.next().is_some()
    }

    fn expected(&mut self, what: &str) -> TextError {
        let found = self.rest.peek().map_or("the end".to_owned(), |c| format!("{c:?}"));
        TextError { line: self.line, problem: format!("expected {what}, not {found}") }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_spelling_gives_the_same_fields() {
        let plain = parse(r##"a { b: "é#\"" c: -1 c: 2 } a { }"##).unwrap();
        for other in [
            r##"a: [{b: '\303\xa9' "#\"", c: [-1, 2];}, <>] # a { }"##,
            r#"a<b:"\u00e9\043"'"'c:[-1]c:2>,a:{}c:[]"#,
        ] {
            assert_eq!(parse(other).unwrap(), plain, "{other}");
        }
    }

    #[test]
    fn a_mistake_is_given_its_line() {
        for text in ["a: 1\nb 2", "# a\nb {", "\nb: \"c\nd\"", "\nb: [1 2]", "\n}", "\nb: “c”", "\nb: '\\q'"]
        {
            assert_eq!(parse(text).unwrap_err().line, 2, "{text}");
        }
        assert!(parse(&"a{".repeat(100_000)).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_text_causes_a_panic(text in r#"[a1ux:,;#'"\\{}<>\[\] \né]{0,40}"#) {
            _ = parse(&text);
        }
    }
}
