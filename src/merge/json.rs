//! Reading JSON, with or without comments.

use std::collections::BTreeMap;

use jsonc_parser::ast::{Array, Object, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::data::Data;
use super::keyed::{Mistake, Parsed};
use super::layout::{Member, Node, Style};

pub fn parse<'a>(source: &'a str, keys: &[String], trailing_commas: bool) -> Result<Parsed<'a>, Mistake> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: trailing_commas,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let parsed = parse_to_ast(source, &CollectOptions::default(), &options)
        .map_err(|error| Mistake::new(error.range().start, error.kind()))?;
    let root = parsed.value.ok_or_else(|| Mistake::new(0, "it is empty"))?;
    let (data, value) = Reader { source, keys }.value(root, 0)?;
    Ok((data, Node::file(source, vec![Member { name: Some(String::new()), start: 0, value }])))
}

struct Reader<'a, 'k> {
    source: &'a str,
    keys: &'k [String],
}

impl<'a> Reader<'a, '_> {
    fn value(&self, value: Value<'_>, depth: usize) -> Result<Parsed<'a>, Mistake> {
        let span = value.start()..value.end();
        let within = Mistake::check_depth(span.start, depth);
        let (data, members) = match value {
            Value::Object(object) => self.object(object, within?)?,
            Value::Array(array) => self.array(array, within?)?,
            // The parser lets these through, and the standard does not.
            Value::StringLit(_) if self.source[span.clone()].bytes().any(|byte| byte < b' ') => {
                return Err(Mistake::new(span.start, "a string holds a control character"));
            }
            Value::StringLit(string) => {
                return Ok(Node::whole(self.source, span).saying(Data::String(string.value.into_owned())));
            }
            _ => return Ok(Node::bare(self.source, span)),
        };
        Ok(Node::collection(self.source, Style::Flow, span, members).saying(data))
    }

    fn object(&self, object: Object<'_>, depth: usize) -> Result<(Data, Vec<Member<'a>>), Mistake> {
        let (mut map, mut members) = (BTreeMap::new(), Vec::new());
        for property in object.properties {
            let (start, name) = (property.name.start(), property.name.into_string());
            let (data, value) = self.value(property.value, depth)?;
            if map.insert(name.clone(), data).is_some() {
                return Err(Mistake::repeated(start, &name));
            }
            members.push(Member { name: Some(name), start, value });
        }
        Ok((Data::Map(map), members))
    }

    fn array(&self, array: Array<'_>, depth: usize) -> Result<(Data, Vec<Member<'a>>), Mistake> {
        let (mut list, mut members) = (Vec::new(), Vec::new());
        for element in array.elements {
            let (data, value) = self.value(element, depth)?;
            members.push(Member { name: data.record_name(self.keys), start: value.span.start, value });
            list.push(data);
        }
        Ok((Data::List(list), members))
    }
}
