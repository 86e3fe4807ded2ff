//! Canonical CBOR (RFC 8949 section 4.2.1), restricted to integers, strings, arrays, booleans and null.
//!
//! Every value has one encoding, and [`Reader`] refuses all others. There are no maps, so key order
//! never arises: a struct is an array of its fields, and an enum is an array that starts with a number.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use ciborium_ll::{Encoder, Header, simple};

/// Bytes from a disk or a peer that are not a well-formed object, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub Cow<'static, str>);

impl Invalid {
    #[cold]
    pub fn new(reason: impl Into<Cow<'static, str>>) -> Self {
        Self(reason.into())
    }

    #[inline]
    pub fn unless(holds: bool, reason: &'static str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(reason)) }
    }
}

pub trait Cbor: Sized {
    fn write(&self, out: &mut Writer);
    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        self.write(&mut out);
        out.0
    }

    /// Decodes exactly one item.
    fn decode(bytes: &[u8]) -> Result<Self, Invalid> {
        let mut input = Reader(bytes);
        let value = Self::read(&mut input)?;
        Invalid::unless(input.0.is_empty(), "bytes follow the CBOR item")?;
        Ok(value)
    }
}

/// Appends to the bytes that it holds.
#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    #[inline]
    fn header(&mut self, header: Header) {
        Encoder::from(&mut self.0).push(header).expect("a Vec accepts every write");
    }

    pub fn array(&mut self, len: usize) -> &mut Self {
        self.header(Header::Array(Some(len)));
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.header(Header::Bytes(Some(bytes.len())));
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn put(&mut self, value: &impl Cbor) -> &mut Self {
        value.write(self);
        self
    }

    fn all<'a, T: Cbor + 'a>(&mut self, items: impl ExactSizeIterator<Item = &'a T>) {
        self.array(items.len());
        items.for_each(|item| item.write(self));
    }
}

/// Holds the bytes that are not read yet.
pub struct Reader<'a>(pub &'a [u8]);

#[cold]
fn cut_short() -> Invalid {
    Invalid::new("the CBOR item is malformed or cut short")
}

/// CBOR's major types, and the whole encodings of its simple values.
const POSITIVE: u8 = 0;
const NEGATIVE: u8 = 1;
const BYTES: u8 = 2;
const TEXT: u8 = 3;
const ARRAY: u8 = 4;
const FALSE: u8 = 0xf4;
const TRUE: u8 = 0xf5;
const NULL: u8 = 0xf6;

impl<'a> Reader<'a> {
    /// Reads the head of an item of the type `major`, and returns its number. ciborium's own decoder
    /// accepts longer forms, and reading through it took a fifth of the time of a large sync.
    #[inline(always)]
    fn head(&mut self, major: u8, otherwise: &'static str) -> Result<u64, Invalid> {
        let (number, least) = match self.next::<1>()?[0].wrapping_sub(major << 5) {
            small @ 0..24 => return Ok(small.into()),
            24 => (self.next::<1>()?[0].into(), 24),
            25 => (u16::from_be_bytes(self.next()?).into(), 1 << 8),
            26 => (u32::from_be_bytes(self.next()?).into(), 1 << 16),
            27 => (u64::from_be_bytes(self.next()?), 1 << 32),
            28..32 => return Err(Invalid::new("indefinite lengths and reserved forms are not allowed")),
            _ => return Err(Invalid::new(otherwise)),
        };
        Invalid::unless(number >= least, "a number is not in its canonical, shortest form").map(|()| number)
    }

    #[inline(always)]
    fn next<const N: usize>(&mut self) -> Result<[u8; N], Invalid> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*first)
    }

    #[inline]
    fn take(&mut self, len: u64) -> Result<&'a [u8], Invalid> {
        usize::try_from(len).ok().and_then(|len| self.0.split_off(..len)).ok_or_else(cut_short)
    }

    /// The length of an array. It is no larger than the rest of the input.
    #[inline]
    pub fn array(&mut self) -> Result<usize, Invalid> {
        let len = self.head(ARRAY, "expected an array")?;
        usize::try_from(len).ok().filter(|&len| len <= self.0.len()).ok_or_else(cut_short)
    }

    #[inline]
    pub fn array_of(&mut self, len: usize) -> Result<(), Invalid> {
        Invalid::unless(self.array()? == len, "an array has the wrong number of fields")
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Invalid> {
        self.head(BYTES, "expected a byte string").and_then(|len| self.take(len))
    }

    #[inline]
    pub fn get<T: Cbor>(&mut self) -> Result<T, Invalid> {
        T::read(self)
    }

    /// Skips one item, and returns how many it is made of. Decoded, an item of one byte can take dozens.
    pub fn count_items(&mut self, limit: usize) -> Result<usize, Invalid> {
        let (mut skipped, mut known) = (0, 1);
        while skipped < known {
            match self.0.first().ok_or_else(cut_short)? >> 5 {
                ARRAY => known += self.array()?,
                major @ (BYTES | TEXT) => _ = self.head(major, "").and_then(|len| self.take(len))?,
                major => _ = self.head(major, "")?,
            }
            Invalid::unless(known <= limit, "a message holds too many items")?;
            skipped += 1;
        }
        Ok(known)
    }

    /// Reads an array, reserving little ahead of what the input proves to hold.
    pub fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Invalid>,
    ) -> Result<Vec<T>, Invalid> {
        let len = self.array()?;
        let mut items = Vec::with_capacity(len.min(256));
        for _ in 0..len {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Cbor for $integer {
            #[inline]
            fn write(&self, out: &mut Writer) {
                let n = i128::from(*self);
                out.header(if n < 0 { Header::Negative(!n as u64) } else { Header::Positive(n as u64) });
            }

            #[inline]
            fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
                let n = match input.0.first() {
                    Some(first) if first >> 5 == NEGATIVE => !i128::from(input.head(NEGATIVE, "")?),
                    _ => i128::from(input.head(POSITIVE, "expected an integer")?),
                };
                n.try_into().map_err(|_| Invalid::new("an integer is out of range"))
            }
        }
    )*};
}
integers!(u16, u32, u64, i64);

impl Cbor for bool {
    fn write(&self, out: &mut Writer) {
        out.header(Header::Simple(if *self { simple::TRUE } else { simple::FALSE }));
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        match input.next()? {
            [TRUE] => Ok(true),
            [FALSE] => Ok(false),
            _ => Err(Invalid::new("expected a boolean")),
        }
    }
}

impl Cbor for String {
    fn write(&self, out: &mut Writer) {
        out.header(Header::Text(Some(self.len())));
        out.0.extend_from_slice(self.as_bytes());
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        let len = input.head(TEXT, "expected a text string")?;
        String::from_utf8(input.take(len)?.to_vec()).map_err(|_| Invalid::new("text is not UTF-8"))
    }
}

/// A byte string. `u8` has no encoding of its own, so bytes cannot become an array of integers.
impl Cbor for Vec<u8> {
    fn write(&self, out: &mut Writer) {
        out.bytes(self);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        input.bytes().map(Vec::from)
    }
}

impl<const N: usize> Cbor for [u8; N] {
    fn write(&self, out: &mut Writer) {
        out.bytes(self);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        input.bytes()?.try_into().map_err(|_| Invalid::new("a byte string has the wrong length"))
    }
}

impl<T: Cbor> Cbor for Option<T> {
    fn write(&self, out: &mut Writer) {
        match self {
            Some(value) => value.write(out),
            None => out.header(Header::Simple(simple::NULL)),
        }
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        match input.0 {
            [NULL, ..] => input.take(1).map(|_| None),
            _ => input.get().map(Some),
        }
    }
}

impl<T: Cbor> Cbor for Box<T> {
    fn write(&self, out: &mut Writer) {
        T::write(self, out);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        input.get().map(Box::new)
    }
}

impl<T: Cbor> Cbor for Vec<T> {
    fn write(&self, out: &mut Writer) {
        out.all(self.iter());
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        input.list(T::read)
    }
}

impl<A: Cbor, B: Cbor> Cbor for (A, B) {
    fn write(&self, out: &mut Writer) {
        out.array(2).put(&self.0).put(&self.1);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        input.array_of(2)?;
        Ok((input.get()?, input.get()?))
    }
}

/// An array in ascending order.
impl<T: Cbor + Ord> Cbor for BTreeSet<T> {
    fn write(&self, out: &mut Writer) {
        out.all(self.iter());
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        let items: Vec<T> = input.get()?;
        Invalid::unless(items.is_sorted_by(|a, b| a < b), "a set is out of order")?;
        Ok(items.into_iter().collect())
    }
}

/// An array of pairs in ascending order of key.
impl<K: Cbor + Ord, V: Cbor> Cbor for BTreeMap<K, V> {
    fn write(&self, out: &mut Writer) {
        out.array(self.len());
        for (key, value) in self {
            out.array(2).put(key).put(value);
        }
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, Invalid> {
        let pairs: Vec<(K, V)> = input.get()?;
        Invalid::unless(pairs.is_sorted_by(|a, b| a.0 < b.0), "keys are out of order")?;
        Ok(pairs.into_iter().collect())
    }
}

/// Encodes a struct as the array of the listed fields, or a newtype as what it wraps.
macro_rules! cbor_struct {
    ($type:ident(_)) => {
        impl $crate::dag::Cbor for $type {
            fn write(&self, out: &mut $crate::dag::cbor::Writer) {
                out.put(&self.0);
            }

            fn read(input: &mut $crate::dag::cbor::Reader<'_>) -> Result<Self, $crate::dag::Invalid> {
                input.get().map(Self)
            }
        }
    };
    ($type:ident { $($field:ident),* $(,)? }) => {
        impl $crate::dag::Cbor for $type {
            fn write(&self, out: &mut $crate::dag::cbor::Writer) {
                out.array([$(stringify!($field)),*].len())$(.put(&self.$field))*;
            }

            fn read(input: &mut $crate::dag::cbor::Reader<'_>) -> Result<Self, $crate::dag::Invalid> {
                input.array_of([$(stringify!($field)),*].len())?;
                Ok(Self { $($field: input.get()?),* })
            }
        }
    };
}

/// Encodes each variant as an array of its number and its fields.
macro_rules! cbor_enum {
    ($type:ident { $($tag:literal => $variant:ident $(($inner:ident))? $({ $($field:ident),* })?),* $(,)? }) => {
        impl $crate::dag::Cbor for $type {
            fn write(&self, out: &mut $crate::dag::cbor::Writer) {
                match self {$(
                    Self::$variant $(($inner))? $({ $($field),* })? => {
                        out.array(["tag" $(, stringify!($inner))? $($(, stringify!($field))*)?].len());
                        out.put(&($tag as u64))$(.put($inner))? $($(.put($field))*)?;
                    }
                )*}
            }

            fn read(input: &mut $crate::dag::cbor::Reader<'_>) -> Result<Self, $crate::dag::Invalid> {
                match (input.array()?, input.get::<u64>()?) {
                    $((len, $tag) if len == ["tag" $(, stringify!($inner))? $($(, stringify!($field))*)?].len() => {
                        $(let $inner = input.get()?;)?
                        Ok(Self::$variant $(($inner))? $({ $($field: input.get()?),* })?)
                    })*
                    _ => Err($crate::dag::Invalid::new(concat!("unknown kind of ", stringify!($type)))),
                }
            }
        }
    };
}
pub(crate) use {cbor_enum, cbor_struct};
