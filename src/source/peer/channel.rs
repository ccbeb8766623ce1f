//! The encryption between two replicas.
//!
//! ```text
//! request:  reader's public key | reader's nonce | sealed question
//! answer:   source's nonce | (length | sealed bytes)...
//! ```
//!
//! Keys come from X25519 between the two key pairs, through HKDF with the nonces, so only those two
//! processes can make or open a message, and no key is used for two. The answer's key covers the
//! reader's nonce, so an old answer cannot be passed off, and the source's, so a replayed request
//! repeats no key stream. Frames are numbered: none can be dropped or moved.

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk, Salt};

pub const KEY_SIZE: usize = 32;
pub const MAX_FRAME: usize = 1 << 20;

pub type PublicKey = [u8; KEY_SIZE];

pub fn parse_key(text: &str) -> Option<PublicKey> {
    hex::decode(text).ok()?.try_into().ok()
}

fn fresh_nonce() -> [u8; KEY_SIZE] {
    let mut nonce = [0; KEY_SIZE];
    aws_lc_rs::rand::fill(&mut nonce).expect("the system has a source of randomness");
    nonce
}

pub struct KeyPair {
    private: PrivateKey,
    pub public: PublicKey,
}

impl KeyPair {
    pub fn generate() -> Self {
        let private = PrivateKey::generate(&X25519).expect("the system has a source of randomness");
        let public = private.compute_public_key().ok().and_then(|key| key.as_ref().try_into().ok());
        Self { public: public.expect("an X25519 key has 32 bytes"), private }
    }

    /// Seals a question for `source`. Nothing if that is no valid key.
    pub fn ask(&self, source: &PublicKey, question: Vec<u8>) -> Option<(Vec<u8>, Exchange)> {
        let nonce = fresh_nonce();
        let exchange = self.exchange(source, [&self.public, source, &nonce])?;
        let sealed = exchange.cipher(b"question").seal(question);
        Some(([&self.public[..], &nonce, &sealed].concat(), exchange))
    }

    /// Opens a question, if it was sealed for this key pair by one of `readers`.
    pub fn hear(&self, request: &[u8], readers: &[PublicKey]) -> Option<(Vec<u8>, Exchange)> {
        let (reader, rest) = request.split_first_chunk().filter(|(reader, _)| readers.contains(reader))?;
        let (nonce, sealed) = rest.split_first_chunk()?;
        let exchange = self.exchange(reader, [reader, &self.public, nonce])?;
        Some((exchange.cipher(b"question").open(sealed.to_vec())?, exchange))
    }

    fn exchange(&self, other: &PublicKey, transcript: [&[u8; KEY_SIZE]; 3]) -> Option<Exchange> {
        let salt = Salt::new(HKDF_SHA256, transcript.map(|part| *part).as_flattened());
        let derive = |shared: &[u8]| Ok(Exchange(salt.extract(shared)));
        agree(&self.private, UnparsedPublicKey::new(&X25519, other), (), derive).ok()
    }
}

/// The secret of one question and its answer.
pub struct Exchange(Prk);

impl Exchange {
    /// The nonce that opens an answer, and the cipher for the rest of it.
    pub fn begin_answer(&self) -> (Vec<u8>, Cipher) {
        let nonce = fresh_nonce();
        (nonce.to_vec(), self.cipher(&nonce))
    }

    pub fn cipher(&self, purpose: &[u8]) -> Cipher {
        let context = [b"modelet peer 1", purpose];
        let key = self.0.expand(&context, &CHACHA20_POLY1305).expect("one key is within HKDF's limit");
        Cipher { key: LessSafeKey::new(UnboundKey::from(key)), frames: 0 }
    }
}

pub struct Cipher {
    key: LessSafeKey,
    frames: u64,
}

impl Cipher {
    fn next_nonce(&mut self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(&self.frames.to_le_bytes());
        self.frames += 1;
        Nonce::assume_unique_for_key(nonce)
    }

    fn seal(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce = self.next_nonce();
        self.key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes).expect("a frame is small");
        bytes
    }

    pub fn frame(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        let sealed = self.seal(bytes);
        [&(sealed.len() as u32).to_be_bytes()[..], &sealed].concat()
    }

    pub fn open(&mut self, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = self.next_nonce();
        let length = self.key.open_in_place(nonce, Aad::empty(), &mut sealed).ok()?.len();
        sealed.truncate(length);
        Some(sealed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_reader_that_holds_its_private_key_is_heard() {
        let [source, reader, stranger] = [(); 3].map(|()| KeyPair::generate());
        let readers = [reader.public];
        let (request, _) = reader.ask(&source.public, b"which".to_vec()).unwrap();
        assert_eq!(source.hear(&request, &readers).unwrap().0, b"which");
        assert!(source.hear(&request, &[]).is_none());
        assert!(stranger.hear(&request, &readers).is_none());

        let (mut forged, _) = stranger.ask(&source.public, b"which".to_vec()).unwrap();
        forged[..KEY_SIZE].copy_from_slice(&reader.public);
        assert!(source.hear(&forged, &readers).is_none());
        assert!((0..request.len()).all(|length| source.hear(&request[..length], &readers).is_none()));
    }

    #[test]
    fn an_answer_opens_only_in_order_and_for_its_own_question() {
        let [source, reader] = [(); 2].map(|()| KeyPair::generate());
        let (request, asked) = reader.ask(&source.public, Vec::new()).unwrap();
        let answer = || {
            let (nonce, mut cipher) = source.hear(&request, &[reader.public]).unwrap().1.begin_answer();
            (nonce, [b"one", b"two"].map(|bytes| cipher.frame(bytes.to_vec()).split_off(4)))
        };
        let (nonce, [first, second]) = answer();
        assert_eq!(asked.cipher(&nonce).open(first.clone()).unwrap(), b"one");
        assert!(asked.cipher(&nonce).open(second).is_none());
        assert_ne!(answer().1[0], first);
        let (_, later) = reader.ask(&source.public, Vec::new()).unwrap();
        assert!(later.cipher(&nonce).open(first).is_none());
    }
}
