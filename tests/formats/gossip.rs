//! The schema against what real replicas post.

use puente::carry::requests::Request;
use puente::dag::{Cbor, RelPath};
use puente::folder::{Progress, Rules};
use puente::gossip::{Posts, Topic};
use puente::store::{Rows, Table};

use crate::rig::Replica;
use crate::schema::Schema;

#[test]
fn posts_and_their_bodies_fit_the_schema() {
    let (a, b) =
        (Replica::new("a", &[("d/f", "one"), ("d/g", "two"), ("h", "three")]), Replica::new("b", &[]));
    let (rules, progress, mut schema) = (Rules::default(), Progress::default(), Schema::load());
    let (work, path) = (|| a.folder.work(&rules, &progress).unwrap(), |text| RelPath::parse(text).unwrap());
    a.sync(&b);
    work().intend_to_drop(&path(b"d/f")).unwrap();
    work().intend_to_drop(&path(b"h")).unwrap();
    a.sync(&b);
    work().drop_confirmed(&path(b"d/f")).unwrap();
    let to = b.folder.store.view().unwrap().state.author.writer;
    work().request(Request { id: 1, path: path(b"d"), to, route: vec![to], hops: 8, made: 0 }, 1).unwrap();

    let view = a.folder.store.view().unwrap();
    schema.assert_holds("errands", &view.get(Table::Top, b"errands").unwrap().unwrap());
    for (topic, rule) in
        (2..).zip(["holdings", "version-set", "intents", "confirmations", "neighbours", "docket"])
    {
        let mut checked = 0;
        let visited = view.each_post(Topic(topic), &mut |post| {
            schema.assert_holds("post", &post.encode());
            schema.assert_holds("heading", &post.heading().encode());
            schema.assert_holds(rule, &post.body);
            checked += 1;
            Ok(())
        });
        assert!(visited.is_ok() && checked > 0, "no {rule} was posted");
    }
}
