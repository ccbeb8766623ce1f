//! Splitting strings into tokens, and joining tokens into n-grams. Each gives values and row splits.

use super::arguments::{
    Inputs, Outputs, Text, misused, reject, reserve_strings, saturating_sum, splits_of, total_length, vector,
};
use super::strings::{is_space, trim_start};

type Visit<'a> = &'a mut dyn FnMut(&[u8]);

/// Goes over the strings twice, so that the tokens are counted before any memory is taken for them.
fn tokenize(inputs: &Inputs, each_token: impl Fn(&[u8], Visit)) -> Outputs {
    let texts = inputs.vector::<Text>(0)?;
    let mut counts = vec![0; texts.len()];
    for (text, count) in texts.iter().zip(&mut counts) {
        each_token(text, &mut |_| *count += 1);
    }
    let count = counts.iter().sum();
    reserve_strings(count, total_length(texts))?;
    let mut tokens = Vec::with_capacity(count);
    texts.iter().for_each(|text| each_token(text, &mut |token| tokens.push(token.to_vec())));
    Ok(vec![vector(tokens)?, splits_of(counts)?])
}

/// Takes strings, a separator, and the most cuts to make, or -1. An empty separator means runs of spaces.
pub(super) fn split(inputs: &Inputs) -> Outputs {
    let (separator, most_cuts) = (inputs.text(1)?, usize::try_from(inputs.int(2)?).unwrap_or(usize::MAX));
    tokenize(inputs, |mut rest, visit| {
        for _ in 0..most_cuts {
            if separator.is_empty() {
                rest = trim_start(rest);
                if rest.is_empty() {
                    return;
                }
                let (token, after) = rest.split_at(rest.iter().position(is_space).unwrap_or(rest.len()));
                visit(token);
                rest = trim_start(after);
            } else {
                let Some(at) = rest.windows(separator.len()).position(|part| part == separator) else {
                    break;
                };
                visit(&rest[..at]);
                rest = &rest[at + separator.len()..];
            }
        }
        visit(rest);
    })
}

/// Takes strings, the bytes at which to cut, and whether to drop empty tokens. With no such bytes, each byte
/// is a token.
pub(super) fn split_at_any(inputs: &Inputs) -> Outputs {
    let (delimiters, skip_empty) = (inputs.text(1)?, inputs.flag(2)?);
    tokenize(inputs, |text, visit| {
        if text.is_empty() || delimiters.is_empty() {
            return text.chunks(1).for_each(visit);
        }
        let tokens = text.split(|byte| delimiters.contains(byte));
        tokens.filter(|token| !(skip_empty && token.is_empty())).for_each(visit);
    })
}

/// The n-grams of one width in one row, which has `padding` more tokens at each end.
struct Windows {
    width: usize,
    padding: usize,
    count: usize,
}

/// Takes tokens, their splits, the widths, a separator, the left and the right padding, how many times to pad
/// or -1 for as many as fit, and whether a row that is too short for any n-gram gives one all the same.
pub(super) fn n_grams(inputs: &Inputs) -> Outputs {
    let ((tokens, splits), widths) = (inputs.ragged::<Text>(0)?, inputs.vector::<i64>(2)?);
    let (separator, left, right) = (inputs.text(3)?, inputs.text(4)?, inputs.text(5)?);
    let (padding, keep_short) = (usize::try_from(inputs.int(6)?).ok(), inputs.flag(7)?);
    if widths.iter().any(|width| !(1..=i32::MAX.into()).contains(width)) {
        return Err(misused());
    }
    if keep_short && padding.is_none() && widths.is_empty() {
        reject!("n-grams of no width cannot be padded to fit");
    }
    let windows_of = |length: usize| {
        let each = widths.iter().map(|&width| {
            let (width, padding) = (width as usize, padding.unwrap_or(usize::MAX).min(width as usize - 1));
            Windows { width, padding, count: (length + 2 * padding + 1).saturating_sub(width) }
        });
        // With no token in the whole batch, TensorFlow makes no n-grams of padding either.
        let mut all: Vec<_> = each.filter(|windows| windows.count > 0 && !tokens.is_empty()).collect();
        if keep_short && all.is_empty() && length > 0 {
            let padding = padding.unwrap_or(0);
            all.push(Windows { width: length + 2 * padding, padding, count: 1 });
        }
        all
    };

    let mut counts = Vec::new();
    let mut bytes = 0usize;
    for row in splits.rows() {
        let all = windows_of(row.len());
        counts.push(saturating_sum(all.iter().map(|windows| windows.count)));
        // No token is in more n-grams of one width than that width.
        let text = total_length(&tokens[row.clone()]) + row.len() * separator.len();
        for Windows { width, padding, .. } in all {
            let ends = padding.saturating_mul(left.len() + right.len() + 2 * separator.len());
            bytes = bytes.saturating_add(ends.saturating_add(text).saturating_mul(width));
        }
    }
    reserve_strings(saturating_sum(counts.iter().copied()), bytes)?;

    let mut grams = Vec::with_capacity(counts.iter().sum());
    for row in splits.rows().map(|row| &tokens[row]) {
        for Windows { width, padding, count } in windows_of(row.len()) {
            let at = |place: usize| match place.checked_sub(padding) {
                None => left,
                Some(place) => row.get(place).map_or(right, Vec::as_slice),
            };
            grams.extend(
                (0..count).map(|start| Vec::from_iter((start..start + width).map(at)).join(separator)),
            );
        }
    }
    Ok(vec![vector(grams)?, splits_of(counts)?])
}
