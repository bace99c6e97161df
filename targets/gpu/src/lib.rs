//! The GPU target: each kernel is printed as a WGSL shader, and wgpu runs them.
//!
//! It takes structured ops and tiles, scheduled or not, and holds no policy. Extents arrive as uniforms, globals run
//! on the host, and all the work between two points at which the host needs a value is one submission. Whatever the
//! rules did, a shader touches only its own tensors: each read is proved in range or checked as it runs.

mod device;
mod executable;
mod gpu;
mod memory;
mod plan;
mod recording;
mod shaders;
mod wgsl;

pub use device::{Adapter, Limits, adapters};
pub use executable::{Executable, shaders};
pub use gpu::{Gpu, Traffic};
pub use memory::DeviceTensor;
