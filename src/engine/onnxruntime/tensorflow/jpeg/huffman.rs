//! The bits of a scan, and the codes in them. `None` always means that the file is damaged.

/// Codes of up to this many bits are looked up at once.
const QUICK_BITS: u32 = 8;

pub(super) struct Table {
    /// The length and the symbol of the code that begins with these bits, or a length of 0 if it is longer.
    quick: [(u8, u8); 1 << QUICK_BITS],
    /// How many codes have each length from 1 to 16.
    counts: [u8; 16],
    symbols: Vec<u8>,
}

impl Table {
    pub fn read(content: &mut &[u8]) -> Option<Self> {
        let counts: [u8; 16] = content.split_off(..16)?.try_into().ok()?;
        Self::new(counts, content.split_off(..counts.iter().copied().map(usize::from).sum())?.to_vec())
    }

    fn new(counts: [u8; 16], symbols: Vec<u8>) -> Option<Self> {
        let mut quick = [(0, 0); 1 << QUICK_BITS];
        let (mut free, mut each_symbol) = (&mut quick[..], symbols.iter());
        for (length, &count) in (1..=QUICK_BITS as u8).zip(&counts) {
            for &symbol in each_symbol.by_ref().take(count.into()) {
                free.split_off_mut(..1 << (QUICK_BITS as u8 - length))?.fill((length, symbol));
            }
        }
        Some(Self { quick, counts, symbols })
    }

    /// The tables that the standard suggests. A camera's video frames use them without giving them.
    #[rustfmt::skip]
    pub fn standard() -> [[Option<Self>; 4]; 2] {
        let first = |counts| Self::new(counts, Vec::from_iter(0..12));
        // The symbols with the longest codes are in rising order.
        let others = |counts, common: &[u8]| {
            let rare = (0..=255).filter(|symbol| (1..=10).contains(&(symbol & 15)) && !common.contains(symbol));
            Self::new(counts, common.iter().copied().chain(rare).collect())
        };
        let brightness = others([0, 2, 1, 3, 3, 2, 4, 3, 5, 5, 4, 4, 0, 0, 1, 125], &[
            0x01, 0x02, 0x03, 0x00, 0x04, 0x11, 0x05, 0x12, 0x21, 0x31, 0x41, 0x06, 0x13, 0x51, 0x61, 0x07,
            0x22, 0x71, 0x14, 0x32, 0x81, 0x91, 0xa1, 0x08, 0x23, 0x42, 0xb1, 0xc1, 0x15, 0x52, 0xd1, 0xf0,
            0x24, 0x33, 0x62, 0x72, 0x82,
        ]);
        let colour = others([0, 2, 1, 2, 4, 4, 3, 4, 7, 5, 4, 4, 0, 1, 2, 119], &[
            0x00, 0x01, 0x02, 0x03, 0x11, 0x04, 0x05, 0x21, 0x31, 0x06, 0x12, 0x41, 0x51, 0x07, 0x61, 0x71,
            0x13, 0x22, 0x32, 0x81, 0x08, 0x14, 0x42, 0x91, 0xa1, 0xb1, 0xc1, 0x09, 0x23, 0x33, 0x52, 0xf0,
            0x15, 0x62, 0x72, 0xd1, 0x0a, 0x16, 0x24, 0x34, 0xe1, 0x25, 0xf1,
        ]);
        [
            [
                first([0, 1, 5, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0]),
                first([0, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0]),
                None,
                None,
            ],
            [brightness, colour, None, None],
        ]
    }
}

pub(super) struct Bits<'a> {
    /// What has not been buffered. Buffering stops at a marker.
    pub rest: &'a [u8],
    /// The next bit is the highest.
    buffer: u64,
    count: u32,
}

impl<'a> Bits<'a> {
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, buffer: 0, count: 0 }
    }

    /// The next 16 bits, with zeros in place of those past the scan's end.
    fn peek(&mut self) -> u32 {
        if self.count < 16 {
            while self.count <= 56
                && let [byte @ 0xff, 0, rest @ ..] | [byte @ 0..=0xfe, rest @ ..] = self.rest
            {
                self.buffer |= u64::from(*byte) << (56 - self.count);
                (self.rest, self.count) = (rest, self.count + 8);
            }
        }
        (self.buffer >> 48) as u32
    }

    fn skip(&mut self, count: u32) -> Option<()> {
        self.count = self.count.checked_sub(count)?;
        self.buffer <<= count;
        Some(())
    }

    pub fn take(&mut self, count: usize) -> Option<u32> {
        let bits = self.peek() >> 16usize.checked_sub(count)?;
        self.skip(count as u32).map(|()| bits)
    }

    /// A number of `count` bits, of which the lower half stand for negative ones.
    pub fn signed(&mut self, count: usize) -> Option<i16> {
        let (bits, all) = (self.take(count)? as i32, 1 << count);
        Some(if 2 * bits < all { bits + 1 - all } else { bits } as i16)
    }

    pub fn symbol(&mut self, table: &Table) -> Option<u8> {
        let bits = self.peek();
        if let (length @ 1.., symbol) = table.quick[(bits >> (16 - QUICK_BITS)) as usize] {
            return self.skip(length.into()).map(|()| symbol);
        }
        let (mut first_code, mut first_symbol) = (0, 0);
        for (length, count) in (1..).zip(table.counts.map(u32::from)) {
            let place = (bits >> (16 - length)).checked_sub(first_code)?;
            if place < count {
                self.skip(length)?;
                return table.symbols.get((first_symbol + place) as usize).copied();
            }
            (first_code, first_symbol) = (2 * (first_code + count), first_symbol + count);
        }
        None
    }
}
