//! Reads which methods HotSpot's compilers inlined into which, from the file that `-XX:+LogCompilation` writes.

use std::collections::{HashMap, HashSet};
use std::io::BufRead;

use anyhow::{Context, Result};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

/// For each compiled method, those that were inlined into it at any depth.
#[derive(Default)]
pub struct Inlining(HashMap<String, HashSet<String>>);

fn attribute(element: &BytesStart<'_>, name: &str) -> Result<String> {
    let value = element.try_get_attribute(name)?.with_context(|| format!("an element has no {name}"))?;
    Ok(value.normalized_value(XmlVersion::Implicit1_0)?.into_owned())
}

impl Inlining {
    pub fn parse(log: impl BufRead) -> Result<Self> {
        let (mut reader, mut buffer, mut inlining) = (Reader::from_reader(log), Vec::new(), Self::default());
        // Ids hold within one task, whose first `parse` is of the compiled method.
        let (mut names, mut compiled) = (HashMap::new(), None);
        loop {
            buffer.clear();
            let element = match reader.read_event_into(&mut buffer)? {
                Event::Start(element) | Event::Empty(element) => element,
                Event::Eof => return Ok(inlining),
                _ => continue,
            };
            let get = |name| attribute(&element, name);
            let name_of = |name| names.get(&get(name)?).cloned().context("an id is not defined");
            match element.name().as_ref() {
                b"task" => compiled = None,
                b"klass" => _ = names.insert(get("id")?, get("name")?.replace('/', ".")),
                b"method" => {
                    let name = format!("{}.{}", name_of("holder")?, get("name")?);
                    names.insert(get("id")?, name);
                }
                b"parse" => {
                    let method: String = name_of("method")?;
                    let holder = compiled.get_or_insert_with(|| method.clone());
                    inlining.0.entry(holder.clone()).or_default().insert(method);
                }
                _ => {}
            }
        }
    }

    pub fn holds(&self, holder: &str, method: &str) -> bool {
        self.0.get(holder).is_some_and(|methods| methods.contains(method))
    }
}
