//! The flags of `serve` that are about labels.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use crate::labels::Settings;
use crate::model::label;

/// With the daemon's own, Pyroscope's limit of 30 labels on a series holds.
const MOST_LABELS: usize = 16;
const LONGEST_LABEL: usize = 512;

#[derive(Args)]
pub struct LabelFlags {
    /// Give every process this label; may be repeated, or a list with commas
    #[arg(long, env = "PROFILER_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// The `node` label [default: the host name]
    #[arg(long, env = "PROFILER_NODE", value_name = "NAME")]
    pub node: Option<String>,
    /// Leave the pods of this Kubernetes namespace alone; may be repeated, or a list with commas
    #[arg(long, env = "PROFILER_EXCLUDE_NAMESPACE", value_name = "NAME", value_delimiter = ',', value_parser = namespace)]
    pub exclude_namespace: Vec<String>,
    /// Where the node's files on pods and containers are [default: the root folder of process 1]
    #[arg(long, env = "PROFILER_NODE_ROOT", value_name = "PATH")]
    pub node_root: Option<PathBuf>,
}

impl LabelFlags {
    pub fn settings(&self) -> Result<Settings> {
        let node = self.node.as_deref().map(|name| (label::NODE, name.trim()));
        let pairs: Vec<_> = self.label.iter().map(|(name, value)| (&**name, &**value)).chain(node).collect();
        for (name, value) in &pairs {
            if pairs.iter().any(|other| other.0 == *name && other.1 != *value) {
                bail!("the label `{name}` is given two values: keep one");
            }
        }
        if self.label.len() > MOST_LABELS {
            bail!("--label is given {} times: keep at most {MOST_LABELS}", self.label.len());
        }
        if let Some(root) = self.node_root.as_ref().filter(|root| !root.is_dir()) {
            bail!(
                "--node-root {} is not a folder: mount the node's root there, or leave it out",
                root.display()
            );
        }
        Ok(Settings {
            fixed: pairs.into_iter().collect(),
            excluded_namespaces: self.exclude_namespace.iter().filter(|it| !it.is_empty()).cloned().collect(),
            node_root: self.node_root.clone(),
        })
    }
}

fn pair(text: &str) -> Result<(String, String), String> {
    let (name, value) = label::parse_pair(text)?;
    if label::RESERVED.contains(&&*name) || name.starts_with("__") {
        return Err(format!("`{name}` is reserved: choose another key"));
    }
    if name.len() + value.len() > LONGEST_LABEL {
        return Err(format!("expected at most {LONGEST_LABEL} bytes"));
    }
    Ok((name, value))
}

/// A name that no namespace can have would exclude nothing, and nobody would notice. An empty variable is fine.
fn namespace(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    let is_valid = name.len() <= 63 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_valid.then_some(name).ok_or_else(|| "expected the name of a namespace, such as kube-system".into())
}
