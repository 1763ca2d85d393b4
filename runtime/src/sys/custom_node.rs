//! An autograd node whose backward is a closure. Its twin is `shim/unstable/custom_node.cpp`.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use tch::{TchError, Tensor};

use super::ffi;
use super::status::check;

/// The gradient of each input, in their order, where it has one.
type Gradients = Result<Vec<Option<Tensor>>, TchError>;
type Closure = Box<dyn FnMut(&Backward) -> Gradients + Send>;

#[repr(C)]
struct Formula {
    closure: *mut c_void,
    call: unsafe extern "C" fn(*mut c_void, *mut c_void) -> bool,
    drop: unsafe extern "C" fn(*mut c_void),
}
const _: () = assert!(size_of::<Formula>() == 24);

unsafe extern "C" {
    fn remat_custom_node_attach(
        name: *const c_char,
        output: *const c_void,
        inputs: *const *const c_void,
        count: usize,
        formula: Formula,
    ) -> bool;
    fn remat_custom_node_wants(node: *const c_void, input: usize) -> bool;
    fn remat_custom_node_input(node: *const c_void, input: usize, into: *mut c_void) -> bool;
    fn remat_custom_node_upstream(node: *const c_void, into: *mut c_void);
    fn remat_custom_node_give(node: *mut c_void, input: usize, gradient: *const c_void) -> bool;
}

/// A node, while its closure runs. Autocast is off then, and gradients are on if backward is to build a graph.
pub(crate) struct Backward(*mut c_void);

impl Backward {
    /// The gradient of the output.
    pub fn upstream(&self) -> Tensor {
        let mut tensor = Tensor::new();
        // SAFETY: the node is running, and a tch tensor points to an `at::Tensor`.
        unsafe { remat_custom_node_upstream(self.0, tensor.as_mut_ptr().cast()) };
        tensor
    }

    /// Whether this backward needs an input's gradient.
    pub fn wants(&self, input: usize) -> bool {
        // SAFETY: the node is running, and the shim checks the index.
        unsafe { remat_custom_node_wants(self.0, input) }
    }

    /// Fails as autograd does if the input has changed in place, or the graph has been freed.
    pub fn input(&self, input: usize) -> Result<Tensor, TchError> {
        let mut tensor = Tensor::new();
        // SAFETY: as in `upstream`, and the shim checks the index.
        checked(unsafe { remat_custom_node_input(self.0, input, tensor.as_mut_ptr().cast()) })?;
        Ok(tensor)
    }

    fn run(&self, closure: &mut Closure) -> Result<(), TchError> {
        for (input, gradient) in closure(self)?.iter().enumerate() {
            let Some(gradient) = gradient else { continue };
            // SAFETY: as in `input`.
            checked(unsafe { remat_custom_node_give(self.0, input, gradient.as_ptr().cast()) })?;
        }
        Ok(())
    }
}

fn checked(succeeded: bool) -> Result<(), TchError> {
    check(succeeded).map_err(|failure| TchError::Torch(failure.to_string()))
}

/// Makes `output`, which has no history, the result of a node that saves `inputs`. Some of those may be
/// undefined.
pub(crate) fn attach_backward(
    name: &CStr,
    output: &Tensor,
    inputs: &[&Tensor],
    closure: impl FnMut(&Backward) -> Gradients + Send + 'static,
) -> Result<(), TchError> {
    let closure = Box::into_raw(Box::<Closure>::new(Box::new(closure))).cast();
    let formula = Formula { closure, call, drop: drop_closure };
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.as_ptr().cast::<c_void>()));
    let (name, output) = (name.as_ptr(), output.as_ptr().cast());
    // SAFETY: the name and the tensors outlive the call, and the shim takes the closure over.
    checked(unsafe {
        remat_custom_node_attach(name, output, inputs.as_ptr(), inputs.len(), formula)
    })
}

/// # Safety
///
/// `closure` is the one that `node` owns, and the node's mutex is held.
unsafe extern "C" fn call(closure: *mut c_void, node: *mut c_void) -> bool {
    // SAFETY: the caller's promise.
    let closure = unsafe { &mut *closure.cast::<Closure>() };
    let text = match catch_unwind(AssertUnwindSafe(|| Backward(node).run(closure))) {
        Ok(Ok(())) => return true,
        Ok(Err(TchError::Torch(text))) => text,
        Ok(Err(other)) => other.to_string(),
        Err(panic) => panic.downcast::<String>().map_or("remat has panicked".into(), |text| *text),
    };
    // SAFETY: the shim copies the text.
    unsafe { ffi::remat_set_error(text.as_ptr().cast(), text.len()) };
    false
}

/// # Safety
///
/// `closure` comes from [`attach_backward`], and is not used again.
unsafe extern "C" fn drop_closure(closure: *mut c_void) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(closure.cast::<Closure>()) });
}
