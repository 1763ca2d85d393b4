//! The peak and the advice, in words.

use super::advice::{Advice, Chunks};
use super::peak::{Peak, Values};
use super::roles::Role;
use crate::profile::{DevicePeak, Phase};
use remat_syntax::size::show;

impl DevicePeak {
    pub(super) fn surroundings(&self) -> String {
        let mut text =
            format!("{}: {} of tensors before the step", self.device, show(self.before_bytes));
        if let Some(reserved) = self.reserved_bytes {
            text += &format!("; up to {} reserved by the allocator", show(reserved));
        }
        if let Some(flushes) = self.flushes {
            text += &format!("; flushes of its cache: {flushes}");
        }
        if let Some((before, most)) = self.resident_before_bytes.zip(self.resident_bytes) {
            text +=
                &format!("; resident size {} before it, and up to {}", show(before), show(most));
        }
        text
    }
}

impl Values {
    pub(super) fn form(&self) -> String {
        let form = self.kind.as_ref().zip(self.shape.as_ref());
        form.map(|(kind, shape)| format!("{kind} {shape:?}")).unwrap_or_default()
    }

    fn source(&self) -> String {
        let layer = self.layer.as_ref().map(|layer| format!(" in `{layer}`")).unwrap_or_default();
        format!("{} from {}{layer}", self.form(), self.operator)
    }
}

impl Peak {
    pub(super) fn when(&self) -> String {
        let mut text = String::from(match (self.is_replay, self.phase) {
            (true, _) => "in a replay",
            (_, Phase::Forward) => "in forward",
            (_, Phase::Backward) => "in backward",
            (_, Phase::Optimiser) => "in the optimiser",
        });
        if let Some(operator) = &self.operator {
            text += &format!(", {} {operator}", if self.is_running { "at" } else { "after" });
        }
        for (what, name) in [("region", &self.region), ("layer", &self.layer)] {
            if let Some(name) = name {
                text += &format!(", {what} `{name}`");
            }
        }
        text
    }

    /// The parts that add up to the peak.
    pub(super) fn parts(&self) -> String {
        let roles = Role::ALL.map(|role| (self.roles.of(role), role.words()));
        let mut parts =
            Vec::from_iter(roles.into_iter().chain([(self.roles.unseen_bytes, "not seen")]));
        parts.retain(|&(bytes, _)| bytes > 0);
        parts.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        let mut parts =
            Vec::from_iter(parts.iter().map(|(bytes, words)| format!("{} {words}", show(*bytes))));
        if self.roles.freed_bytes > 0 {
            parts.push(format!(
                "less {} of older tensors that were freed",
                show(self.roles.freed_bytes)
            ));
        }
        parts.join(", ")
    }
}

impl Advice {
    /// What sets the floor, a line for each part.
    pub(super) fn floor_parts(&self) -> impl Iterator<Item = String> {
        let values = self.floor_values.iter();
        let values = values.map(|it| format!("{} x {}: {}", it.count, show(it.bytes), it.source()));
        let other =
            format!("{} of gradients, workspaces and other values", show(self.floor_other_bytes));
        values.chain((self.floor_other_bytes > self.floor_bytes / 50).then_some(other))
    }

    pub(super) fn on_chunks(&self) -> String {
        let Some(Chunks { value, logits_chunk_bytes, count, floor_bytes }) = &self.chunks else {
            return "they would not lower the floor much".into();
        };
        let way = logits_chunk_bytes.map_or("checkpoint_chunks".into(), |bytes| {
            format!("LinearCrossEntropy with chunk_bytes({bytes})")
        });
        let (value, floor) = (value.source(), show(*floor_bytes));
        format!(
            "{value} and its like, in {count} chunks, would lower the floor to about {floor}: use remat::{way}"
        )
    }
}
