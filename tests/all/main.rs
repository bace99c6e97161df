//! Tests of the whole product. They are one program, so that it is linked once.

mod chains;
mod check;
mod command_line;
mod control;
mod docs;
mod exactness;
mod explain;
mod export;
mod extending;
mod fuzz;
mod golden;
#[cfg(feature = "gpu")]
mod gpu;
mod kernels;
mod language;
mod layers;
mod library;
mod loading;
mod minilm;
mod onnx;
mod onnx_builder;
mod outputs;
mod passes;
mod pipelines;
mod random;
mod report;
mod safety;
mod schedules;
mod support;
mod variants;
