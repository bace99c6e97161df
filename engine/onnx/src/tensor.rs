//! ONNX tensors, with their data inline or in other files.

use std::collections::hash_map::Entry;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;
use tenon_ir::memory::{collected, reserved};
use tenon_ir::{DType, Number, Tensor, bail, ensure};

use crate::mapping::Mappings;
use crate::{Error, proto};

/// Reads a serialised `TensorProto`, and returns its name too.
pub fn decode_tensor(bytes: Bytes) -> Result<(String, Tensor), Error> {
    let proto = proto::Tensor::decode(bytes).map_err(|error| Error::Invalid(format!("not an ONNX tensor: {error}")))?;
    Ok((proto.name.clone(), ExternalData::default().tensor(&proto)?))
}

/// Serialises a tensor as a `TensorProto`.
pub fn encode_tensor(name: &str, tensor: &Tensor) -> tenon_ir::Result<Vec<u8>> {
    encode(&tensor_proto(name, tensor)?)
}

pub(crate) fn encode(message: &impl Message) -> tenon_ir::Result<Vec<u8>> {
    let mut bytes = reserved(message.encoded_len())?;
    message.encode(&mut bytes).expect("a list has no limit");
    Ok(bytes)
}

pub(crate) fn tensor_proto(name: &str, tensor: &Tensor) -> tenon_ir::Result<proto::Tensor> {
    Ok(proto::Tensor {
        name: name.into(),
        dims: tensor.shape().iter().map(|&extent| extent as i64).collect(),
        data_type: tensor.dtype().onnx_code(),
        raw_data: Some(regroup(tensor.data(), tensor.count(), 8, tensor.dtype().bits().min(8))?),
        ..proto::Tensor::default()
    })
}

pub(crate) fn dtype(code: i32, owner: &str) -> Result<DType, Error> {
    let kind = match code {
        8 => "strings".into(),
        14 | 15 => "complex numbers".into(),
        _ => format!("elements of ONNX type {code}"),
    };
    DType::from_onnx_code(code.into())
        .ok_or_else(|| Error::Unsupported(format!("`{owner}` holds {kind}, which are not supported")))
}

/// Moves `count` elements from fields of one number of bits to fields of another. Files pack narrow elements from the
/// low bits up, and memory gives each a byte.
fn regroup(data: &Bytes, count: usize, from: usize, to: usize) -> tenon_ir::Result<Bytes> {
    if from == to {
        return Ok(data.clone());
    }
    let mut regrouped = collected((count * to).div_ceil(8), std::iter::repeat(0))?;
    for (element, bit) in (0..count).flat_map(|element| (0..from.min(to)).map(move |bit| (element, bit))) {
        let (source, target) = (element * from + bit, element * to + bit);
        regrouped[target / 8] |= (data[source / 8] >> (source % 8) & 1) << (target % 8);
    }
    Ok(regrouped.into())
}

/// The files that a model's tensors may keep their data in.
#[derive(Default)]
pub(crate) struct ExternalData {
    /// The model's own file; without one, there is no external data.
    pub model: Option<PathBuf>,
    pub mappings: Mappings,
    files: FxHashMap<String, Bytes>,
}

impl ExternalData {
    pub fn tensor(&mut self, proto: &proto::Tensor) -> Result<Tensor, Error> {
        let dtype = dtype(proto.data_type, &proto.name)?;
        self.data(dtype, proto).map_err(|error| Error::Invalid(format!("tensor `{}`: {error}", proto.name)))
    }

    /// Gives a tensor whose data is in another file that data as its own.
    pub fn embed(&mut self, proto: &mut proto::Tensor) -> Result<(), Error> {
        if proto.data_location == 1 {
            proto.raw_data = tensor_proto("", &self.tensor(proto)?)?.raw_data;
            (proto.data_location, proto.external_data) = (0, Vec::new());
        }
        Ok(())
    }

    fn data(&mut self, dtype: DType, proto: &proto::Tensor) -> Result<Tensor, Error> {
        let Ok(shape) = proto.dims.iter().map(|&extent| usize::try_from(extent)).collect::<Result<Vec<_>, _>>() else {
            bail!("its shape {:?} has a negative extent", proto.dims)
        };
        let count = Tensor::byte_size(dtype, &shape)? / dtype.size();
        let size = (count * dtype.bits()).div_ceil(8);
        let stored = match &proto.raw_data {
            _ if proto.data_location == 1 => Some(self.external(&proto.external_data, size)?),
            // Each integer holds a byte of packed elements, but only one of six bits.
            None if matches!(dtype.bits(), 2 | 4) => Some(proto.int32_data.iter().map(|&it| it as u8).collect()),
            other => other.clone(),
        };
        if let Some(data) = stored {
            ensure!(data.len() == size, "{dtype}{shape:?} takes {size} bytes, but there are {}", data.len());
            let tensor = Tensor::from_bytes(dtype, shape, regroup(&data, count, dtype.bits().min(8), 8)?)?;
            return Ok(self.mappings.adopt(tensor)?);
        }
        let floats = proto.float_data.iter().map(|&it| f64::from(it)).chain(proto.double_data.iter().copied());
        // The integer fields hold the bits of every other type, 16-bit floats among them.
        let narrow = proto.int32_data.iter().map(|&it| it as u64).chain(proto.int64_data.iter().map(|&it| it as u64));
        let others = narrow.chain(proto.uint64_data.iter().copied()).map(|bits| Number::from_bits(dtype, bits));
        let numbers = floats.map(|it| Number::float(dtype, it)).chain(others);
        let given = numbers.size_hint().0;
        ensure!(given == count, "{dtype}{shape:?} takes {size} bytes, but there are {}", given * dtype.size());
        Ok(Tensor::from_numbers(dtype, shape, numbers)?)
    }

    fn external(&mut self, entries: &[proto::Entry], size: usize) -> Result<Bytes, Error> {
        let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key, default| match entry(key) {
            Some(text) => {
                text.parse().map_err(|_| Error::Invalid(format!("its external {key} `{text}` is not a number")))
            }
            None => Ok(default),
        };
        let (offset, length): (usize, usize) = (number("offset", 0)?, number("length", size)?);
        let (Some(location), Some(model)) = (entry("location"), &self.model) else {
            bail!("its external data has no file to be read from")
        };
        let file = match self.files.entry(location.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.mappings.open(&locate(model, location)?)?),
        };
        let end = offset.saturating_add(length);
        ensure!(end <= file.len(), "its data runs to byte {end} of {location}, which has only {}", file.len());
        Ok(file.slice(offset..end))
    }
}

/// The real path of an external file, which must lie below the model's folder. If the model is a link, as in a download
/// cache, the folder that it points into counts too.
fn locate(model: &Path, location: &str) -> Result<PathBuf, Error> {
    let real = |path: &Path| path.canonicalize().map_err(|source| Error::Read { path: path.into(), source });
    let plain = Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(plain, "its external data `{location}` is an absolute path, or leads outside the model's folder");
    let folder = real(&Path::new(".").join(model).with_file_name(""))?;
    let (file, real_model) = (real(&folder.join(location))?, real(model)?);
    let inside = file.starts_with(&folder) || real_model.parent().is_some_and(|folder| file.starts_with(folder));
    ensure!(inside, "its external data `{location}` is a link that leads outside the model's folder");
    Ok(file)
}
