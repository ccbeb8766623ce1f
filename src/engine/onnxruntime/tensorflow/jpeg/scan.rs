//! Reads the coefficients of one scan. `None` always means that the file is damaged.
//!
//! A sequential scan gives whole blocks. A progressive one gives a band of each block's coefficients: first
//! their high bits, and in each later scan one bit more.

use super::huffman::{Bits, Table};
use super::{Block, FIRST_RESTART, Jpeg, ZIGZAG, next_marker, nibbles};
use crate::picture::is_jpeg_padding;

struct Scan<'a> {
    bits: Bits<'a>,
    /// The first and the last coefficient of the band.
    band: (usize, usize),
    /// The lowest bit that this scan gives.
    shift: usize,
    is_refinement: bool,
    /// How many more blocks have no new coefficient in the band.
    empty_blocks: u32,
}

/// A component as one scan has it.
struct Member<'t> {
    position: usize,
    tables: [Option<&'t Table>; 2],
    /// A block's first coefficient is given as its difference from the block before.
    previous: i16,
}

impl Jpeg<'_> {
    pub(super) fn read_scan(&mut self, header: &[u8]) -> Option<()> {
        let [count @ 1..=4, ref listed @ .., first, last, precision] = *header else { return None };
        let (band, (earlier, shift)) = match (self.is_progressive, first, last) {
            (false, ..) => ((0, 63), (0, 0)),
            (true, 0, 0) | (true, 1.., ..64) if first <= last => {
                ((first.into(), last.into()), nibbles(precision))
            }
            _ => return None,
        };
        let mut members: Vec<Member> = Vec::new();
        for &[id, tables] in listed.as_chunks().0 {
            let is_new = |position| members.iter().all(|member| member.position != position);
            let mut components = self.components.iter_mut().enumerate();
            let (position, component) =
                components.find(|(position, own)| own.id == id && is_new(*position))?;
            component.quantization =
                component.quantization.or(*self.quantization.get(component.table_number)?);
            let table = |class: usize, number: usize| self.huffman[class].get(number)?.as_ref();
            let (first, others) = nibbles(tables);
            members.push(Member { position, tables: [table(0, first), table(1, others)], previous: 0 });
        }
        if members.len() != usize::from(count) {
            return None;
        }

        // A scan of one component goes through its blocks row by row, and not unit by unit.
        let is_alone = count == 1;
        let [across, down] = match &self.components[members[0].position] {
            only if is_alone => only.size.map(|samples| samples.div_ceil(8)),
            _ => self.units,
        };
        let bits = Bits::new(self.rest);
        let mut scan = Scan { bits, band, shift, is_refinement: earlier != 0, empty_blocks: 0 };
        for unit in 0..across * down {
            if unit > 0 && unit.is_multiple_of(self.restart_interval) {
                scan.restart(unit / self.restart_interval - 1)?;
                members.iter_mut().for_each(|member| member.previous = 0);
            }
            for member in &mut members {
                let component = &mut self.components[member.position];
                let [wide, high] = if is_alone { [1, 1] } else { component.blocks_per_unit };
                for row in (0..high).map(|row| unit / across * high + row) {
                    let start = row * component.blocks_per_row + unit % across * wide;
                    for block in component.blocks.get_mut(start..start + wide)? {
                        scan.read_block(member, block)?;
                    }
                }
            }
        }
        self.rest = scan.bits.rest;
        is_jpeg_padding(self.rest).then_some(())
    }
}

impl Scan<'_> {
    fn restart(&mut self, number: usize) -> Option<()> {
        let mut rest = Some(self.bits.rest).filter(|rest| is_jpeg_padding(rest))?;
        let marker = next_marker(&mut rest)?;
        (self.bits, self.empty_blocks) = (Bits::new(rest), 0);
        (marker == FIRST_RESTART + (number % 8) as u8).then_some(())
    }

    fn read_block(&mut self, member: &mut Member, block: &mut Block) -> Option<()> {
        if self.band.0 == 0 && self.is_refinement {
            block[0] |= (self.bits.take(1)? as i16) << self.shift;
        } else if self.band.0 == 0 {
            let size = self.bits.symbol(member.tables[0]?)?;
            member.previous = member.previous.wrapping_add(self.bits.signed(size.into())?);
            block[0] = member.previous << self.shift;
        }
        match self.band.1 {
            0 => Some(()),
            _ if self.is_refinement => self.refine_band(member.tables[1]?, block),
            _ => self.read_band(member.tables[1]?, block),
        }
    }

    /// The next symbol's zeros to pass over and size of coefficient, or `None` inside if the band ends here.
    fn next_run(&mut self, table: &Table) -> Option<Option<(usize, usize)>> {
        if self.empty_blocks > 0 {
            self.empty_blocks -= 1;
            return Some(None);
        }
        Some(match nibbles(self.bits.symbol(table)?) {
            (length @ ..15, 0) => {
                self.empty_blocks = (1 << length) + self.bits.take(length)? - 1;
                None
            }
            run => Some(run),
        })
    }

    fn read_band(&mut self, table: &Table, block: &mut Block) -> Option<()> {
        let mut place = self.band.0.max(1);
        while place <= self.band.1
            && let Some((zeros, size)) = self.next_run(table)?
        {
            place += zeros;
            if size > 0 {
                block[*ZIGZAG.get(place)?] = self.bits.signed(size)? << self.shift;
            }
            place += 1;
        }
        Some(())
    }

    /// Each coefficient that an earlier scan gave gets one more bit, as the runs of zeros pass over it.
    fn refine_band(&mut self, table: &Table, block: &mut Block) -> Option<()> {
        let step = 1i16 << self.shift;
        let mut places = ZIGZAG[self.band.0..=self.band.1].iter();
        while places.len() > 0 {
            let (mut zeros, new) = match self.next_run(table)? {
                Some((zeros, size)) => (zeros, self.bits.signed(size.min(1))?.wrapping_mul(step)),
                None => (usize::MAX, 0),
            };
            for &place in places.by_ref() {
                let coefficient = &mut block[place];
                if *coefficient != 0 {
                    if self.bits.take(1)? == 1 && *coefficient & step == 0 {
                        *coefficient = coefficient.wrapping_add(coefficient.signum().wrapping_mul(step));
                    }
                } else if zeros == 0 {
                    *coefficient = new;
                    break;
                } else {
                    zeros -= 1;
                }
            }
        }
        Some(())
    }
}
