//! The DNS-SD records of a served replica. No I/O.

use data_encoding::BASE32_DNSSEC as BASE32;
use simple_dns::rdata::{PTR, RData, SRV};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, ResourceRecord, TYPE};

use crate::replica::identity::PublicId;

const SERVICE: &str = "_puente._udp.local";
/// The most that RFC 6762 allows in an answer to a plain DNS client. Puente itself caches nothing.
const TTL: u32 = 10;

/// What a replica is called on the network: a nonce, and a hash of that and its id. Only someone who has
/// the id can tell whose it is, or that two of them are the same replica's.
pub fn alias(id: PublicId, nonce: [u8; 5]) -> String {
    let tag = blake3::derive_key("puente 1 discovery", &[&id.0[..], &nonce].concat());
    BASE32.encode(&[&nonce[..], &tag[..10]].concat())
}

fn stands_for(label: &[u8], id: PublicId) -> bool {
    let nonce = BASE32.decode(label).ok().and_then(|bytes| bytes.first_chunk().copied());
    nonce.is_some_and(|nonce| alias(id, nonce).as_bytes().eq_ignore_ascii_case(label))
}

fn question() -> Question<'static> {
    Question::new(Name::new_unchecked(SERVICE), TYPE::PTR.into(), CLASS::IN.into(), false)
}

/// Asks for every server, and so does not tell which one is wanted.
pub fn query() -> Vec<u8> {
    let mut packet = Packet::new_query(0);
    packet.questions.push(question());
    packet.build_bytes_vec().expect("the query is well formed")
}

/// The id of a packet that asks for Puente's servers.
pub fn asks(bytes: &[u8]) -> Option<u16> {
    let packet = Packet::parse(bytes).ok().filter(|packet| !packet.has_flags(PacketFlag::RESPONSE))?;
    let is_ours = |question: &Question<'_>| {
        matches!(question.qtype, QTYPE::TYPE(TYPE::PTR) | QTYPE::ANY)
            && question.qname.to_string().eq_ignore_ascii_case(SERVICE)
    };
    packet.questions.iter().any(is_ours).then(|| packet.id())
}

/// It holds no address. A plain DNS client needs the id of its `query` back, and its question.
pub fn announcement(alias: &str, port: u16, query: Option<u16>) -> Vec<u8> {
    let (instance, host) = (format!("{alias}.{SERVICE}"), format!("{alias}.local"));
    let record = |name, data| ResourceRecord::new(Name::new_unchecked(name), CLASS::IN, TTL, data);
    let mut packet = Packet::new_reply(query.unwrap_or(0));
    packet.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
    packet.questions.extend(query.map(|_| question()));
    packet.answers.push(record(SERVICE, RData::PTR(PTR(Name::new_unchecked(&instance)))));
    let service = SRV { priority: 0, weight: 0, port, target: Name::new_unchecked(&host) };
    packet.additional_records.push(record(&instance, RData::SRV(service)));
    packet.build_bytes_vec_compressed().expect("an alias is a valid label")
}

/// The port at which a packet says that the replica `id` is served.
pub fn announced_port(bytes: &[u8], id: PublicId) -> Option<u16> {
    let packet = Packet::parse(bytes).ok()?;
    packet.answers.iter().chain(&packet.additional_records).find_map(|record| match &record.rdata {
        RData::SRV(service) if stands_for(record.name.as_bytes().next()?, id) => Some(service.port),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_id_recognises_an_announcement() {
        let (id, other) = (PublicId([1; 32]), PublicId([2; 32]));
        let packet = announcement(&alias(id, [1; 5]), 7420, None);
        assert_eq!((announced_port(&packet, id), announced_port(&packet, other)), (Some(7420), None));
        assert_ne!(alias(id, [1; 5])[8..], alias(id, [2; 5])[8..]);
        assert_eq!((asks(&query()), asks(&packet)), (Some(0), None));
        assert!((0..packet.len()).all(|end| announced_port(&packet[..end], id).is_none()));
    }
}
