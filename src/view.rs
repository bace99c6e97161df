//! The caller's own memory, as the inputs and outputs of a run.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::Pod;
use bytes::Bytes;
use tenon_ir::{DType, Element, Tensor};

use crate::{Error, Result};

/// An input whose elements are borrowed, in row-major order. A run checks that they fit the shape.
#[derive(Debug, Clone)]
pub struct View<'a> {
    dtype: DType,
    shape: Cow<'a, [usize]>,
    /// It is an error if the elements had to be copied, and memory ran out.
    data: tenon_ir::Result<Cow<'a, [u8]>>,
}

/// Room for an output.
#[derive(Debug)]
pub struct Buffer<'a> {
    dtype: DType,
    data: &'a mut [u8],
}

impl<'a> View<'a> {
    /// Borrows a slice.
    pub fn new<T: Element>(shape: &[usize], elements: &'a [T]) -> View<'a> {
        View { dtype: T::DTYPE, shape: shape.to_vec().into(), data: Ok(bytemuck::cast_slice(elements).into()) }
    }

    /// Borrows the stored form of any element type. It is little-endian, with at least a byte for each element.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], data: &'a [u8]) -> View<'a> {
        View { dtype, shape: shape.into(), data: Ok(data.into()) }
    }
}

impl<'a> From<&'a Tensor> for View<'a> {
    fn from(tensor: &'a Tensor) -> View<'a> {
        View::from_bytes(tensor.dtype(), tensor.shape(), tensor.data())
    }
}

/// The elements are copied only if they are not contiguous and in row-major order.
#[cfg(feature = "ndarray")]
impl<'a, T: Element, D: ndarray::Dimension> From<ndarray::ArrayView<'a, T, D>> for View<'a> {
    fn from(array: ndarray::ArrayView<'a, T, D>) -> View<'a> {
        let (size, bytes) = (array.len().saturating_mul(size_of::<T>()), array.iter().flat_map(bytemuck::bytes_of));
        let copied = || tenon_ir::memory::collected(size, bytes.copied()).map(Cow::Owned);
        let data = array.to_slice().map_or_else(copied, |elements| Ok(bytemuck::cast_slice(elements).into()));
        View { dtype: T::DTYPE, shape: array.shape().to_vec().into(), data }
    }
}

/// A tensor as an array, if its elements are of type `T`. They are copied only if they are not aligned.
#[cfg(feature = "ndarray")]
pub fn to_array<T: Element + Pod>(tensor: &Tensor) -> Option<ndarray::CowArray<'_, T, ndarray::IxDyn>> {
    match tensor.elements()? {
        Cow::Borrowed(elements) => ndarray::ArrayView::from_shape(tensor.shape(), elements).ok().map(Into::into),
        Cow::Owned(elements) => ndarray::Array::from_shape_vec(tensor.shape(), elements).ok().map(Into::into),
    }
}

impl<'a> Buffer<'a> {
    /// Borrows a slice, which may be longer than the output.
    pub fn new<T: Element + Pod>(elements: &'a mut [T]) -> Buffer<'a> {
        Buffer::from_bytes(T::DTYPE, bytemuck::cast_slice_mut(elements))
    }

    /// Borrows room for the stored form of any element type.
    pub fn from_bytes(dtype: DType, data: &'a mut [u8]) -> Buffer<'a> {
        Buffer { dtype, data }
    }

    pub(crate) fn check(&self, name: &str, output: &Tensor) -> Result<()> {
        if self.dtype == output.dtype() && self.data.len() >= output.data().len() {
            return Ok(());
        }
        let (ty, count) = (output.ty(), self.data.len() / self.dtype.size());
        Err(Error::Input(format!("the output `{name}` is {ty}, but its buffer has {count} of {}", self.dtype)))
    }

    pub(crate) fn fill(&mut self, output: &Tensor) {
        self.data[..output.data().len()].copy_from_slice(output.data());
    }
}

/// Bytes whose lifetime is checked by counting, and not by the compiler.
struct Lent {
    data: &'static [u8],
    _count: Arc<()>,
}

/// Ends the process if lent bytes are about to outlive their borrow. That would be a bug in Tenon.
#[derive(Default)]
struct Loan(Arc<()>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.data
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if Arc::get_mut(&mut self.0).is_none() {
            std::process::abort();
        }
    }
}

/// Runs something on views as if they were tensors. An output that is an input is copied.
pub(crate) fn lend(views: &[View], run: impl FnOnce(&[&Tensor]) -> Result<Vec<Tensor>>) -> Result<Vec<Tensor>> {
    let loan = Loan::default();
    let tensor = |view: &View| {
        let data = view.data.as_deref().map_err(|error| Error::Run(error.to_string()))?;
        // SAFETY: the loan is dropped while the views are still borrowed, and returns only if no `Lent` is left.
        let data = unsafe { &*std::ptr::from_ref::<[u8]>(data) };
        let data = Bytes::from_owner(Lent { data, _count: loan.0.clone() });
        Tensor::from_bytes(view.dtype, view.shape.to_vec(), data).map_err(|error| Error::Input(error.0))
    };
    let inputs = views.iter().map(tensor).collect::<Result<Vec<_>>>()?;
    let mut outputs = run(&inputs.iter().collect::<Vec<_>>())?;
    let lent = Spans::of(&inputs);
    for output in &mut outputs {
        let data = output.data();
        if data.is_empty() || lent.contain(data.as_ptr()) {
            *output = output.copied().map_err(|error| Error::Run(error.0))?;
        }
    }
    Ok(outputs)
}

/// The memory of some tensors, which may overlap: where each starts, in order, and how far any reaches by then.
struct Spans(Vec<std::ops::Range<*const u8>>);

impl Spans {
    fn of(tensors: &[Tensor]) -> Spans {
        let mut spans = Vec::from_iter(tensors.iter().map(|tensor| tensor.data().as_ptr_range()));
        spans.sort_unstable_by_key(|span| span.start);
        (1..spans.len()).for_each(|next| spans[next].end = spans[next].end.max(spans[next - 1].end));
        Spans(spans)
    }

    fn contain(&self, address: *const u8) -> bool {
        self.0[..self.0.partition_point(|span| span.start <= address)].last().is_some_and(|span| address < span.end)
    }
}
