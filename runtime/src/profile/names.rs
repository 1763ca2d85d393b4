//! The names of layers, taken from those of their weights.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashMap};
use tch::Tensor;
use tch::nn::VarStore;

use crate::lock::lock;
use crate::sys::{StorageId, WeakStorage, WeakTensor};

/// Words that name a layer's own weights, such as `weight_ih_l0`.
const PARTS: [&str; 6] = ["weight", "bias", "running_mean", "running_var", "gamma", "beta"];

type Named = (Arc<WeakTensor>, Arc<str>);

/// By the address of each weight.
static NAMED: Mutex<FxHashMap<usize, Named>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
static CALLS: AtomicU64 = AtomicU64::new(0);

/// Lets reports name each value's layer after the weights that made it. It keeps no weight alive.
///
/// Call it once the model is built or loaded. The names last through a move to another device or type.
///
/// ```
/// use remat::tch::{Device, Kind, Tensor, nn};
///
/// let store = nn::VarStore::new(Device::Cpu);
/// let head = nn::linear(store.root() / "head", 8, 4096, Default::default());
/// remat::name_weights(&store);
///
/// let x = Tensor::randn([256, 8], (Kind::Float, Device::Cpu));
/// let ((), report) = remat::profile(|| x.apply(&head).sum(Kind::Float).backward());
/// assert!(report.to_string().contains("head"));
/// ```
pub fn name_weights(store: &VarStore) {
    let variables = store.variables();
    name_tensors(variables.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect(), false);
}

/// Names weights, and with `forgets_others` no longer any that were named before.
pub fn name_tensors(mut weights: Vec<(&str, &Tensor)>, forgets_others: bool) {
    // Of the names of one tensor, the first in order counts.
    weights.sort_by(|a, b| b.0.cmp(a.0));
    let mut named = lock(&NAMED);
    named.retain(|_, (tensor, _)| !forgets_others && tensor.is_alive());
    for (name, tensor) in weights {
        let tensor = Arc::new(WeakTensor::new(tensor));
        named.insert(tensor.address(), (tensor, layer_of(name).into()));
    }
    CALLS.fetch_add(1, Ordering::Relaxed);
}

/// tch writes the names of a TorchScript module's weights with `_` in place of `.`.
fn layer_of(weight: &str) -> &str {
    let is_part = |rest: &str| {
        let mut ends = PARTS.iter().filter_map(|part| rest.strip_prefix(part));
        !rest.contains('.') && ends.any(|end| end.is_empty() || end.starts_with('_'))
    };
    let mut cuts = weight.rmatch_indices(['.', '_']).map(|(at, _)| at);
    cuts.find(|&at| at > 0 && is_part(&weight[at + 1..])).map_or(weight, |at| &weight[..at])
}

/// Where the named weights are during one step.
#[derive(Default)]
pub(crate) struct Names {
    /// While there is a weak reference, no other storage gets the id.
    layers: FxHashMap<StorageId, (WeakStorage, Arc<str>)>,
}

impl Names {
    /// `None` if nothing has been named since the last read, which `seen` remembers.
    pub fn read_if_newer(seen: &AtomicU64) -> Option<Self> {
        let now = CALLS.load(Ordering::Relaxed);
        (seen.swap(now, Ordering::Relaxed) != now).then(|| {
            // In Python, a reference to a tensor can need the GIL, so none is taken under the lock.
            let named = Vec::from_iter(lock(&NAMED).values().cloned());
            let alive = named.iter().filter_map(|(tensor, name)| Some((tensor.storage()?, name)));
            let mut alive = Vec::from_iter(alive);
            alive.sort_by(|a, b| b.1.cmp(a.1));
            let layers =
                alive.into_iter().map(|(it, name)| (it.id(), (it.downgrade(), name.clone())));
            Self { layers: layers.collect() }
        })
    }

    pub fn layer(&self, storage: StorageId) -> Option<&Arc<str>> {
        self.layers.get(&storage).map(|(_, layer)| layer)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_layer_is_its_weight_less_the_last_word() {
        for (weight, layer) in [
            ("blocks.3.up.weight", "blocks.3.up"),
            ("blocks_3_up_bias", "blocks_3_up"),
            ("bn1.running_var", "bn1"),
            ("rnn.weight_ih_l0", "rnn"),
            ("attention.in_proj_weight", "attention.in_proj"),
            ("a.weight_net.table", "a.weight_net.table"),
            ("a.weighted", "a.weighted"),
            ("weight", "weight"),
        ] {
            assert_eq!(super::layer_of(weight), layer);
        }
    }
}
