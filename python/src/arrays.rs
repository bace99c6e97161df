//! NumPy's arrays as Tenon's tensors, and back.

#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::OnceLock;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tenon::{DType, Tensor, View};

/// An array whose elements are contiguous, in row-major order, and in the host's byte order.
pub struct Input<'py> {
    array: Bound<'py, PyUntypedArray>,
    dtype: DType,
    /// A copy, since Python code can reshape the array during the run.
    shape: Vec<usize>,
}

/// The memory of an output.
#[pyclass(frozen, module = "tenon._native")]
struct Elements {
    _bytes: Vec<u8>,
}

impl<'py> Input<'py> {
    /// An array keeps its element type. Anything else, such as a list, is converted to the `expected` one.
    pub fn new(value: &Bound<'py, PyAny>, expected: DType) -> PyResult<Input<'py>> {
        let (py, given) = (value.py(), value.cast::<PyUntypedArray>().ok());
        let dtype = match given.map(|array| array.dtype()) {
            Some(found) if !found.is(descriptor(py, expected)?) => from_descriptor(&found)?,
            _ => expected,
        };
        let array = match given {
            Some(array) if array.is_c_contiguous() && array.dtype().is_native_byteorder() != Some(false) => {
                array.clone()
            }
            _ => {
                let keywords = PyDict::new(py);
                keywords.set_item("order", "C")?;
                py.import("numpy")?
                    .call_method("asarray", (value, descriptor(py, dtype)?), Some(&keywords))?
                    .cast_into()?
            }
        };
        Ok(Input { shape: array.shape().into(), array, dtype })
    }

    pub fn view(&self) -> View<'_> {
        let data = match self.array.len() * self.array.dtype().itemsize() {
            0 => &[],
            // SAFETY: a contiguous array has so many bytes, and cannot be resized while this refers to it. As with
            // any of NumPy's own functions, it is the caller's job not to write to it from another thread.
            bytes => unsafe { std::slice::from_raw_parts((*self.array.as_array_ptr()).fields.data.cast(), bytes) },
        };
        View::from_bytes(self.dtype, &self.shape, data)
    }
}

/// An array that owns the elements of a tensor, which must be [unshared](Tensor::unshared).
pub fn output(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let (descriptor, (mut shape, mut bytes)) = (descriptor(py, tensor.dtype())?.clone(), tensor.into_parts());
    let data = bytes.as_mut_ptr().cast();
    let owner = Bound::new(py, Elements { _bytes: bytes })?;
    // SAFETY: the bytes fit the shape, whose extents are far below the greatest `npy_intp`, and they stay where they
    // are for as long as their owner lives. NumPy takes over the references to that and to the descriptor.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.len() as _,
            shape.as_mut_ptr().cast::<npy_intp>(),
            null_mut(),
            data,
            NPY_ARRAY_WRITEABLE,
            null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// An element type's name in ONNX, and in NumPy or the package `ml_dtypes`.
pub fn names(dtype: DType) -> (&'static str, &'static str) {
    let alike = |name| (name, name);
    match dtype {
        DType::Bool => alike("bool"),
        DType::I2 => alike("int2"),
        DType::I4 => alike("int4"),
        DType::I8 => alike("int8"),
        DType::I16 => alike("int16"),
        DType::I32 => alike("int32"),
        DType::I64 => alike("int64"),
        DType::U2 => alike("uint2"),
        DType::U4 => alike("uint4"),
        DType::U8 => alike("uint8"),
        DType::U16 => alike("uint16"),
        DType::U32 => alike("uint32"),
        DType::U64 => alike("uint64"),
        DType::F4E2M1 => ("float4e2m1", "float4_e2m1fn"),
        DType::F6E2M3 => ("float6e2m3", "float6_e2m3fn"),
        DType::F6E3M2 => ("float6e3m2", "float6_e3m2fn"),
        DType::F8E4M3FN => ("float8e4m3fn", "float8_e4m3fn"),
        DType::F8E4M3FNUZ => ("float8e4m3fnuz", "float8_e4m3fnuz"),
        DType::F8E5M2 => ("float8e5m2", "float8_e5m2"),
        DType::F8E5M2FNUZ => ("float8e5m2fnuz", "float8_e5m2fnuz"),
        DType::F8E8M0 => ("float8e8m0", "float8_e8m0fnu"),
        DType::F16 => alike("float16"),
        DType::BF16 => alike("bfloat16"),
        DType::F32 => ("float", "float32"),
        DType::F64 => ("double", "float64"),
    }
}

fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static KNOWN: [OnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { OnceLock::new() }; _];
    if let Some(known) = KNOWN[dtype as usize].get() {
        return Ok(known.bind(py));
    }
    // It is made before the cell is locked: an import lets other threads run, and one of them may fork.
    let name = names(dtype).1;
    let found =
        PyArrayDescr::new(py, name).or_else(|_| PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr(name)?))?;
    Ok(KNOWN[dtype as usize].get_or_init(|| found.unbind()).bind(py))
}

fn from_descriptor(descriptor: &Bound<PyArrayDescr>) -> PyResult<DType> {
    let name: String = descriptor.getattr("name")?.extract()?;
    let found = DType::ALL.iter().copied().find(|&dtype| names(dtype).1 == name);
    found.ok_or_else(|| PyTypeError::new_err(format!("the element type {name} is not supported")))
}
