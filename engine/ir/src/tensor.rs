//! Tensors of actual data: weights, inputs and outputs.

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::{NoUninit, Pod};
use bytes::Bytes;

use crate::backing::Backing;
use crate::memory::{concatenated, reserved};
use crate::{DType, Expr, Number, Result, Type, ensure};

/// An immutable, row-major, little-endian array. Clones share the data, which need not be aligned.
#[derive(Debug, Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Bytes,
    /// The mapped file that the data is part of.
    pub(crate) backing: Option<Arc<Backing>>,
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        self.form() == other.form() && self.data == other.data
    }
}

impl Eq for Tensor {}

/// A tensor, wherever its data is.
pub trait Shaped: Clone + From<Tensor> {
    /// The element type, and the extent of each axis.
    fn form(&self) -> (DType, &[usize]);

    /// The type in the IR.
    fn ty(&self) -> Type {
        Type::new(self.form().0, self.form().1.iter().map(|&extent| Expr::from(extent)))
    }
}

impl Shaped for Tensor {
    fn form(&self) -> (DType, &[usize]) {
        (self.dtype, &self.shape)
    }
}

/// A Rust type that is the stored form of an element type.
pub trait Element: NoUninit {
    /// The matching element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty: $dtype:ident),*) => { $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })* };
}
elements!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64, f32: F32, f64: F64);
elements!(bool: Bool, half::f16: F16, half::bf16: BF16);

impl Tensor {
    /// Wraps stored bytes, whose length must fit the shape.
    pub fn from_bytes(dtype: DType, shape: Vec<usize>, data: Bytes) -> Result<Tensor> {
        let needed = Tensor::byte_size(dtype, &shape)?;
        ensure!(data.len() == needed, "{dtype}{shape:?} takes {needed} bytes, but there are {}", data.len());
        Ok(Tensor { dtype, shape, data, backing: None })
    }

    /// Copies elements into a tensor.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Result<Tensor> {
        Tensor::from_bytes(T::DTYPE, shape.to_vec(), concatenated(&[bytemuck::cast_slice::<T, u8>(elements)])?)
    }

    /// Converts numbers to `dtype` and stores them.
    pub fn from_numbers(dtype: DType, shape: Vec<usize>, numbers: impl IntoIterator<Item = Number>) -> Result<Tensor> {
        let stored = |number: Number| number.cast(dtype).to_bits().to_le_bytes().into_iter().take(dtype.size());
        let mut data = reserved(Tensor::byte_size(dtype, &shape)?)?;
        data.extend(numbers.into_iter().flat_map(stored));
        Tensor::from_bytes(dtype, shape, data.into())
    }

    /// Copies the elements of some tensors, one after another.
    pub fn joined(dtype: DType, shape: Vec<usize>, parts: &[Tensor]) -> Result<Tensor> {
        let mut data = reserved(Tensor::byte_size(dtype, &shape)?)?;
        parts.iter().for_each(|part| data.extend_from_slice(&part.data));
        Tensor::from_bytes(dtype, shape, data.into())
    }

    /// A copy that shares its memory with nothing.
    pub fn copied(&self) -> Result<Tensor> {
        Tensor::from_bytes(self.dtype, self.shape.clone(), concatenated(&[&self.data])?)
    }

    /// The tensor itself if nothing else has its data, and else a copy.
    pub fn unshared(self) -> Result<Tensor> {
        if self.data.is_unique() { Ok(self) } else { self.copied() }
    }

    /// The bytes that a tensor of this type takes, or an error if it is over the limit of 1 TiB.
    pub fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
        // Empty axes count as one, so that no stride of an accepted tensor can overflow.
        let dense = shape.iter().fold(dtype.size(), |size, extent| size.saturating_mul(1.max(*extent)));
        ensure!(dense <= 1 << 40, "a tensor of {dtype}{shape:?} is too large: the limit is 1 TiB");
        Ok(if shape.contains(&0) { 0 } else { dense })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The tensor's type in the IR.
    pub fn ty(&self) -> Type {
        Shaped::ty(self)
    }

    /// The stored bytes.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.data.len() / self.dtype.size()
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Number {
        let (size, mut bits) = (self.dtype.size(), [0; 8]);
        bits[..size].copy_from_slice(&self.data[position * size..][..size]);
        Number::from_bits(self.dtype, u64::from_le_bytes(bits))
    }

    /// The elements in row-major order.
    pub fn numbers(&self) -> impl Iterator<Item = Number> {
        (0..self.count()).map(|position| self.get(position))
    }

    /// The elements, if they are of type `T`. They are copied only if they are not aligned.
    pub fn elements<T: Element + Pod>(&self) -> Option<Cow<'_, [T]>> {
        let copied = |_| bytemuck::pod_collect_to_vec(&self.data).into();
        (self.dtype == T::DTYPE).then(|| bytemuck::try_cast_slice(&self.data).map_or_else(copied, Cow::Borrowed))
    }

    /// A copy of the elements, if they are of type `T`.
    pub fn to_vec<T: Element + Pod>(&self) -> Option<Vec<T>> {
        self.elements().map(Cow::into_owned)
    }

    /// The shape and the stored bytes. Those are copied only if something else has them too.
    pub fn into_parts(self) -> (Vec<usize>, Vec<u8>) {
        (self.shape, self.data.into())
    }
}
