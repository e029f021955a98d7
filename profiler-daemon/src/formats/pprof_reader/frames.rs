//! Makes frames of pprof's locations. It has no field for the kind of a frame, so that is told by names.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;
use profiler_proto::pprof as pb;
use prost::Message as _;

use super::message::{Message, corrupt};
use crate::formats::pprof::NO_FILE;
use crate::model::{Binary, CodeSegment, Definition, Frame, FrameKind, Function, Language};

/// The names and paths of all locations together. Each use of a shared one counts, as it does in most formats.
const MOST_NAME_BYTES: usize = 512 << 20;
/// What a function of a frame takes besides.
const FUNCTION_BYTES: usize = 64;

/// The index of a frame, by the id of its location.
type Places = HashMap<u64, u32>;

pub fn read(message: &Message<'_>, languages: &[&'static Language]) -> Result<(Vec<Arc<Frame>>, Places)> {
    let functions: HashMap<u64, &pb::Function> = message.rest.function.iter().map(|it| (it.id, it)).collect();
    let mut mappings = HashMap::new();
    for mapping in &message.rest.mapping {
        let [path, build_id] = [mapping.filename, mapping.build_id].map(|it| message.string(it).cloned());
        let code = Some(CodeSegment { address: mapping.memory_start, offset: mapping.file_offset });
        mappings.insert(mapping.id, (mapping, Arc::new(Binary { code, ..Binary::new(path?, build_id?) })));
    }
    let (mut frames, mut places, mut bytes) = (Vec::new(), HashMap::new(), 0);
    for location in &message.locations {
        let location = pb::Location::decode(*location).map_err(corrupt)?;
        let mapping = mappings.get(&location.mapping_id);
        let offset = mapping.filter(|_| location.address != 0).map_or(location.address, |(it, _)| {
            location.address.wrapping_sub(it.memory_start).wrapping_add(it.file_offset)
        });
        let function = |line: &pb::Line| {
            let function = functions
                .get(&line.function_id)
                .context("is corrupt: a line has a function that is not listed")?;
            let name =
                message.string(if function.name == 0 { function.system_name } else { function.name })?;
            let file = Some(message.string(function.filename)?).filter(|file| !file.is_empty()).cloned();
            Ok(Function {
                name: Arc::clone(name),
                file,
                line: line.line.try_into().unwrap_or(0),
                definition: Definition::at_line(function.start_line.try_into().unwrap_or(0)),
            })
        };
        let inlined: Vec<Function> = location.line.iter().rev().map(function).collect::<Result<_>>()?;
        let binary = mapping.map(|(_, binary)| binary).filter(|binary| !binary.path.is_empty());
        bytes += FUNCTION_BYTES + binary.map_or(0, |it| it.path.len());
        bytes += inlined
            .iter()
            .map(|it| FUNCTION_BYTES + it.name.len() + it.file.as_ref().map_or(0, |it| it.len()))
            .sum::<usize>();
        ensure!(
            bytes <= MOST_NAME_BYTES,
            "is too large: its locations have over {} MiB of names",
            MOST_NAME_BYTES >> 20
        );
        places.insert(location.id, frames.len() as u32);
        frames.push(Arc::new(frame(inlined, binary, offset, languages)));
    }
    Ok((frames, places))
}

fn frame(
    mut functions: Vec<Function>,
    binary: Option<&Arc<Binary>>,
    file_offset: u64,
    languages: &[&'static Language],
) -> Frame {
    let Some(Function { name, file, .. }) = functions.first() else {
        return Frame::unnamed(
            binary.cloned().unwrap_or_else(|| Binary::new("[unknown]", "").into()),
            file_offset,
        );
    };
    let path = binary.map_or("", |binary| &binary.path);
    let in_brackets = path.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or_default();
    let hosted = languages.iter().find(|language| language.name == in_brackets);
    let is_its = |language: &&&Language| {
        language.source_endings.iter().any(|end| file.as_ref().is_some_and(|it| it.ends_with(end)))
    };
    let kind = match hosted.or_else(|| languages.iter().find(is_its)) {
        _ if name.ends_with("_[k]") || in_brackets.starts_with("kernel") => FrameKind::Kernel,
        _ if path == NO_FILE => FrameKind::Marker,
        Some(language) => FrameKind::Runtime(language),
        None => FrameKind::Native,
    };
    let stand_in = name.strip_prefix(path.rsplit('/').next().unwrap_or(path)).filter(|_| binary.is_some());
    let named = !stand_in.is_some_and(|rest| rest.starts_with("+0x"));
    if kind == FrameKind::Kernel {
        functions.iter_mut().for_each(|it| it.name = it.name.strip_suffix("_[k]").unwrap_or(&it.name).into());
    }
    let is_real = hosted.is_none() && path != NO_FILE && in_brackets != kind.name();
    let binary = binary.filter(|_| is_real || kind == FrameKind::Kernel).cloned();
    Frame { binary, file_offset, named, ..Frame::new(kind, functions.into()) }
}
