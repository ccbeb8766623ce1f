//! Regular expressions, which TensorFlow runs with RE2 and modelet with the `regex` crate.
//!
//! Both take the same match, but they read some patterns differently. In RE2, `\d`, `\s`, `\w` and `\b` know
//! only ASCII, `\<` is a plain `<`, and a class has no `[`, `&&` or `--` of its own. So each is rewritten.

use regex::bytes::Regex;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

use super::Lowering::One;
use super::Table;
use super::own::{flag, known_texts, own, text};
use crate::convert::graph::{Builder, Fact, Lowered, Value, invalid, unsupported};
use crate::convert::tensorflow::op::Op;
use crate::tensor::DataType;

pub const OPERATORS: Table = &[
    ("RegexFullMatch StaticRegexFullMatch", One(full_match)),
    ("RegexReplace StaticRegexReplace", One(replace)),
];

/// The strings, and a setting that is either an attribute or a constant input.
fn operand(b: &Builder, op: &Op, name: &'static str, position: usize) -> Lowered<(Value, Vec<u8>)> {
    let inputs = op.all_inputs()?;
    match (inputs.first(), inputs.get(position)) {
        (Some(&x), Some(&setting)) => Ok((x, known_texts(b, setting, &format!("a {name}"))?.concat())),
        (Some(&x), None) => Ok((x, op.bytes(name, b"")?.to_vec())),
        (None, _) => invalid!("it has no inputs"),
    }
}

fn compile(pattern: &[u8], (before, after): (&str, &str)) -> Lowered<Regex> {
    let rewritten = str::from_utf8(pattern).ok().and_then(rewrite);
    match rewritten.and_then(|rewritten| Regex::new(&format!("{before}{rewritten}{after}")).ok()) {
        Some(regex) => Ok(regex),
        None => unsupported!("the pattern {:?}", String::from_utf8_lossy(pattern)),
    }
}

fn apply(
    b: &mut Builder,
    operator: &'static str,
    regex: &Regex,
    inputs: &[Value],
    gives: DataType,
) -> Lowered {
    let like = Fact::new(gives, b.dims(inputs[0]).ok());
    Ok(b.op_typed(operator, inputs, [("pattern", regex.as_str().into())], vec![like])?[0])
}

fn full_match(b: &mut Builder, op: &Op) -> Lowered {
    let (x, pattern) = operand(b, op, "pattern", 1)?;
    apply(b, own!("RegexFind"), &compile(&pattern, (r"\A(?:", r")\z"))?, &[x], DataType::Bool)
}

fn replace(b: &mut Builder, op: &Op) -> Lowered {
    let ((x, pattern), (_, replacement)) = (operand(b, op, "pattern", 1)?, operand(b, op, "rewrite", 2)?);
    let regex = compile(&pattern, ("", ""))?;
    let mut bytes = replacement.iter();
    while bytes.any(|&byte| byte == b'\\') {
        match bytes.next() {
            Some(b'\\') => {}
            Some(digit @ b'0'..=b'9') if usize::from(digit - b'0') < regex.captures_len() => {}
            _ => unsupported!("the rewrite {:?}", String::from_utf8_lossy(&replacement)),
        }
    }
    let inputs = [x, text(b, &replacement)?, flag(b, op.flag("replace_global", true)?)];
    apply(b, own!("RegexReplace"), &regex, &inputs, DataType::Bytes)
}

/// Makes a class match the malformed UTF-8 that RE2 takes for characters. One that has all of Unicode beyond
/// ASCII checks only the form of each byte, and one that has unassigned characters has the surrogates too.
fn loosened(piece: String) -> String {
    let Ok(HirKind::Class(Class::Unicode(class))) = regex_syntax::parse(&piece).map(Hir::into_kind) else {
        return piece;
    };
    let has = |first: char, last: char| {
        let mut missing = ClassUnicode::new([ClassUnicodeRange::new(first, last)]);
        missing.difference(&class);
        missing.ranges().is_empty()
    };
    if has('\u{80}', char::MAX) {
        format!(r"(?:{piece}|(?-u:[\xe0-\xef][\x80-\xbf]{{2}}|[\xf0-\xf4][\x80-\xbf]{{3}}))")
    } else if has('\u{d7ff}', '\u{e000}') {
        format!(r"(?:{piece}|(?-u:\xed[\xa0-\xbf][\x80-\xbf]))")
    } else {
        piece
    }
}

/// `None` if RE2 would not accept the pattern.
fn rewrite(mut rest: &str) -> Option<String> {
    let mut rewritten = String::new();
    while let Some(character) = next(&mut rest) {
        match character {
            '\\' if eat(&mut rest, "Q") => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                rewritten.extend(quoted.chars().map(literal));
                rest = after;
            }
            '\\' => rewritten += &loosened(escape(&mut rest)?.text()),
            '[' => rewritten += &loosened(class(&mut rest)?),
            '.' => rewritten += &loosened(".".to_owned()),
            '{' if !begins_with_counts(rest) => rewritten += &literal('{'),
            '\0' => rewritten += &literal('\0'),
            other => rewritten.push(other),
        }
    }
    Some(rewritten)
}

fn next(rest: &mut &str) -> Option<char> {
    let character = rest.chars().next()?;
    *rest = &rest[character.len_utf8()..];
    Some(character)
}

fn eat(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

/// What is between braces, or else the next `count` bytes.
fn argument<'a>(rest: &mut &'a str, count: usize) -> Option<&'a str> {
    let (argument, after) =
        if eat(rest, "{") { rest.split_once('}')? } else { rest.split_at_checked(count)? };
    *rest = after;
    Some(argument)
}

fn literal(character: char) -> String {
    if character.is_alphanumeric() { character.into() } else { format!(r"\x{{{:x}}}", u32::from(character)) }
}

/// Whether what follows a brace is `2}`, `2,}` or `2,3}`.
fn begins_with_counts(rest: &str) -> bool {
    let Some((counts, _)) = rest.split_once('}') else { return false };
    let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
    !least.is_empty() && least.chars().chain(most.chars()).all(|digit| digit.is_ascii_digit())
}

enum Piece {
    Character(char),
    /// A class or an assertion, already rewritten.
    Other(String),
}

impl Piece {
    fn text(self) -> String {
        match self {
            Self::Character(character) => literal(character),
            Self::Other(text) => text,
        }
    }
}

/// Reads what follows a backslash.
fn escape(rest: &mut &str) -> Option<Piece> {
    let numbered =
        |digits, radix| char::from_u32(u32::from_str_radix(digits, radix).ok()?).map(Piece::Character);
    let octal_digits = rest.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
    if octal_digits > 1 || rest.starts_with('0') {
        return numbered(argument(rest, octal_digits)?, 8);
    }
    let character = next(rest)?;
    let negation = if character.is_ascii_uppercase() { "^" } else { "" };
    Some(match character {
        'd' | 'D' => Piece::Other(format!("[{negation}0-9]")),
        's' | 'S' => Piece::Other(format!(r"[{negation}\t\n\f\r ]")),
        'w' | 'W' => Piece::Other(format!("[{negation}0-9A-Za-z_]")),
        'p' | 'P' => Piece::Other(match argument(rest, 1)? {
            name if name.starts_with('^') => format!(r"[{negation}\P{{{}}}]", &name[1..]),
            name => format!(r"[{negation}\p{{{name}}}]"),
        }),
        'A' | 'b' | 'B' | 'z' => Piece::Other(format!(r"(?-u:\{character})")),
        'C' => Piece::Other("(?s-u:.)".to_owned()),
        'x' => numbered(argument(rest, 2)?, 16)?,
        'a' => Piece::Character('\x07'),
        'f' => Piece::Character('\x0c'),
        'n' => Piece::Character('\n'),
        'r' => Piece::Character('\r'),
        't' => Piece::Character('\t'),
        'v' => Piece::Character('\x0b'),
        _ if character.is_ascii() && !character.is_ascii_alphanumeric() => Piece::Character(character),
        _ => return None,
    })
}

/// Reads what follows an opening bracket.
fn class(rest: &mut &str) -> Option<String> {
    let member = |rest: &mut &str| {
        if let Some((name, after)) = rest.strip_prefix("[:").and_then(|named| named.split_once(":]")) {
            let named = Piece::Other(format!("[:{name}:]"));
            *rest = after;
            return Some(named);
        }
        if eat(rest, r"\") { escape(rest) } else { next(rest).map(Piece::Character) }
    };
    let mut class = String::from(if eat(rest, "^") { "[^" } else { "[" });
    // A closing bracket that comes first is a member.
    loop {
        let first = member(rest)?;
        let is_range = matches!(first, Piece::Character(_)) && !rest.starts_with("-]") && eat(rest, "-");
        class += &first.text();
        if is_range {
            let Piece::Character(last) = member(rest)? else { return None };
            class += &format!("-{}", literal(last));
        }
        if eat(rest, "]") {
            return Some(class + "]");
        }
    }
}
