//! What a replica knows of the objects in one drop box, so that it reads none twice.

use std::collections::{BTreeMap, BTreeSet};

use super::name::ObjectName;
use super::storage::Object;
use crate::Result;
use crate::bundle::known::{Cargo, Kind};
use crate::bundle::record::Receipt;
use crate::dag::cbor::{cbor_enum, cbor_struct};
use crate::dag::{Cbor, Domain};
use crate::replica::identity::PublicId;
use crate::store::{Durability, Rows, Store, Table, decode};

/// A bundle that we have left.
#[derive(Clone, Debug, Default)]
pub struct Left {
    pub receipt: Receipt,
    /// Those for whom no later one has taken its place.
    pub readers: BTreeSet<PublicId>,
    pub cargo: Cargo,
    pub size: u64,
    /// How much of that is content, and how much the content was before it was compressed.
    pub packed: u64,
    pub unpacked: u64,
}
cbor_struct!(Left { receipt, readers, cargo, size, packed, unpacked });

/// A bundle that we have taken.
#[derive(Clone, Debug)]
pub struct Taken {
    pub writer: PublicId,
    pub serial: u64,
    pub asks: bool,
    pub readers: BTreeSet<PublicId>,
    /// Left empty if it has no other reader.
    pub cargo: Cargo,
    /// Each bundle of ours with a higher serial acknowledges it.
    pub taken_at: u64,
}
cbor_struct!(Taken { writer, serial, asks, readers, cargo, taken_at });

#[derive(Clone, Debug)]
pub enum Parcel {
    /// It is not for this replica, or is of no use to it.
    Foreign,
    /// It is, but this writer was not welcome.
    Refused(PublicId),
    Left(Left),
    Taken(Taken),
}
cbor_enum!(Parcel { 0 => Foreign, 1 => Refused(writer), 2 => Left(left), 3 => Taken(taken) });

pub struct Parcels<'a> {
    store: &'a Store,
    prefix: Vec<u8>,
    known: BTreeMap<ObjectName, Parcel>,
}

impl<'a> Parcels<'a> {
    /// Forgets those that are not among the `listed`, and those of ours that have been cut or added to.
    pub fn read(store: &'a Store, url: &str, listed: &[Object]) -> Result<Self> {
        let prefix = Kind::Parcel.key(&Domain::Local.hash(url.as_bytes()).0[..8]);
        let sizes = BTreeMap::from_iter(listed.iter().map(|object| (object.name, object.size)));
        let (mut known, mut gone) = (BTreeMap::new(), Vec::new());
        store.view()?.each(Table::Bundles, &prefix, |key, row| {
            let object =
                ObjectName::from_bytes(&key[prefix.len()..]).and_then(|name| sizes.get_key_value(&name));
            match (object, decode(row)?) {
                (Some((_, &size)), Parcel::Left(left)) if left.size != size => gone.push(key.to_vec()),
                (Some((&name, _)), parcel) => drop(known.insert(name, parcel)),
                (None, _) => gone.push(key.to_vec()),
            }
            Ok(())
        })?;
        if !gone.is_empty() {
            store.write(Durability::Later, |txn, _| {
                gone.iter().try_for_each(|key| txn.remove(Table::Bundles, key))
            })?;
        }
        Ok(Self { store, prefix, known })
    }

    pub fn get(&self, name: ObjectName) -> Option<&Parcel> {
        self.known.get(&name)
    }

    pub fn set(&mut self, name: ObjectName, parcel: Parcel) -> Result<()> {
        let key = [&self.prefix[..], &name.to_bytes()].concat();
        self.store.write(Durability::Later, |txn, _| txn.put(Table::Bundles, &key, &parcel.encode()))?;
        self.known.insert(name, parcel);
        Ok(())
    }

    /// For an object that has been removed. Its row goes at the next visit.
    pub fn forget(&mut self, name: ObjectName) {
        self.known.remove(&name);
    }

    pub fn left(&self) -> impl Iterator<Item = (ObjectName, &Left)> {
        self.known
            .iter()
            .filter_map(|(&name, it)| if let Parcel::Left(left) = it { Some((name, left)) } else { None })
    }

    pub fn taken(&self) -> impl Iterator<Item = (ObjectName, &Taken)> {
        self.known
            .iter()
            .filter_map(|(&name, it)| if let Parcel::Taken(taken) = it { Some((name, taken)) } else { None })
    }
}
