//! Reading TOML. A table can be spread over the file, so the layout is not the tree of the data: it is
//! the file's sections, each with its own lines of keys.

use std::collections::BTreeMap;

use toml_edit::{Document, Item, Key, Table, TableLike, Value};

use super::data::Data;
use super::keyed::{Mistake, Parsed};
use super::layout::{Member, Node, Style};

pub fn parse<'a>(source: &'a str, keys: &[String]) -> Result<Parsed<'a>, Mistake> {
    let document = Document::parse(source)
        .map_err(|error| Mistake::new(error.span().map_or(0, |span| span.start), error.message()))?;
    let mut reader = Reader { source, keys, sections: Vec::new() };
    let data = reader.section(document.as_table(), 0)?;
    reader.sections.sort_by_key(|section| section.start);
    Ok((data, Node::file(source, reader.sections)))
}

struct Reader<'a, 'k> {
    source: &'a str,
    keys: &'k [String],
    /// Each is named by its path from the table that is being read.
    sections: Vec<Member<'a>>,
}

/// Puts `name` before the paths of `members`. What lies beneath a name sorts straight after it.
fn prefix(members: &mut [Member<'_>], name: &str) {
    members.iter_mut().flat_map(|member| &mut member.name).for_each(|path| *path = format!("\0{name}{path}"));
}

impl<'a> Reader<'a, '_> {
    /// Reads the top of the file, or a table that may have a header.
    fn section(&mut self, table: &Table, depth: usize) -> Result<Data, Mistake> {
        let mut members = Vec::new();
        let data = self.table(table, &mut members, depth)?;
        let header = if depth == 0 { Some(0..0) } else { table.span().filter(|_| !table.is_implicit()) };
        if let Some(header) = header {
            members.sort_by_key(|member| member.start);
            let value = Node::block(self.source, header.end, members);
            self.sections.push(Member { name: Some(String::new()), start: header.start, value });
        }
        Ok(data)
    }

    /// Adds to `members` the keys that are written in the same section or braces as `table`.
    fn table(
        &mut self,
        table: &dyn TableLike,
        members: &mut Vec<Member<'a>>,
        depth: usize,
    ) -> Result<Data, Mistake> {
        let mut map = BTreeMap::new();
        for (name, item) in table.iter() {
            let start = table.key(name).and_then(Key::span).map_or(0, |span| span.start);
            let depth = Mistake::check_depth(start, depth)?;
            let (first_member, first_section) = (members.len(), self.sections.len());
            let data = match (item, item.as_table_like().filter(|table| table.is_dotted())) {
                (_, Some(dotted)) => self.table(dotted, members, depth)?,
                (Item::Table(table), _) => self.section(table, depth)?,
                (Item::ArrayOfTables(tables), _) => self.sections(tables.iter(), depth)?,
                (Item::Value(value), _) => {
                    let (data, value) = self.value(value, depth)?;
                    members.push(Member {
                        name: Some(String::new()),
                        start: self.start_of_dotted(start),
                        value,
                    });
                    data
                }
                (Item::None, _) => continue,
            };
            prefix(&mut members[first_member..], name);
            prefix(&mut self.sections[first_section..], name);
            map.insert(name.to_owned(), data);
        }
        Ok(Data::Map(map))
    }

    fn sections<'t>(
        &mut self,
        tables: impl Iterator<Item = &'t Table>,
        depth: usize,
    ) -> Result<Data, Mistake> {
        let mut list = Vec::new();
        for table in tables {
            let first = self.sections.len();
            let data = self.section(table, depth)?;
            let name = data.record_name(self.keys).unwrap_or_else(|| list.len().to_string());
            prefix(&mut self.sections[first..], &name);
            list.push(data);
        }
        Ok(Data::List(list))
    }

    /// Where the key starts whose last part is at `last`. The parser keeps one place for the `a` in `a.b` and `a.c`.
    fn start_of_dotted(&self, last: usize) -> usize {
        let before = self.source[..last].trim_end_matches([' ', '\t']);
        if !before.ends_with('.') {
            return last;
        }
        let start = before.rfind(['\n', '{', ',']).map_or(0, |end| end + 1);
        last - self.source[start..last].trim_ascii_start().len()
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<Parsed<'a>, Mistake> {
        let (span, mut members) = (value.span().unwrap_or_default(), Vec::new());
        let data = match value {
            Value::InlineTable(table) => self.table(table, &mut members, depth)?,
            Value::Array(array) => {
                let mut list = Vec::new();
                for item in array {
                    let (data, value) = self.value(item, Mistake::check_depth(span.start, depth)?)?;
                    members.push(Member {
                        name: data.record_name(self.keys),
                        start: value.span.start,
                        value,
                    });
                    list.push(data);
                }
                Data::List(list)
            }
            Value::String(string) => {
                return Ok(Node::whole(self.source, span).saying(Data::String(string.value().clone())));
            }
            _ => return Ok(Node::bare(self.source, span)),
        };
        members.sort_by_key(|member| member.start);
        Ok(Node::collection(self.source, Style::Flow, span, members).saying(data))
    }
}
