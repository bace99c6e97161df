//! Named tensors in files: `.npy`, `.npz`, `.safetensors`, `.pb`, or a folder of ONNX's `input_N.pb` or `output_N.pb`.

use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use npyz::WriterBuilder;
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use tenon_ir::memory::{collected, reserved};
use tenon_ir::{DType, Tensor};
use tenon_onnx::{Mappings, read_file};
use tenon_pipeline::has_extension;

use crate::Result;
use crate::error::in_file;
use crate::writing::{is_stream, write_files};

type Loose<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Each element type that safetensors has, with its name in NumPy if it has one there.
const NAMES: [(DType, &str, Dtype); 16] = [
    (DType::Bool, "b1", Dtype::BOOL),
    (DType::I8, "i1", Dtype::I8),
    (DType::I16, "i2", Dtype::I16),
    (DType::I32, "i4", Dtype::I32),
    (DType::I64, "i8", Dtype::I64),
    (DType::U8, "u1", Dtype::U8),
    (DType::U16, "u2", Dtype::U16),
    (DType::U32, "u4", Dtype::U32),
    (DType::U64, "u8", Dtype::U64),
    (DType::F8E4M3FN, "", Dtype::F8_E4M3),
    (DType::F8E5M2, "", Dtype::F8_E5M2),
    (DType::F8E8M0, "", Dtype::F8_E8M0),
    (DType::F16, "f2", Dtype::F16),
    (DType::BF16, "", Dtype::BF16),
    (DType::F32, "f4", Dtype::F32),
    (DType::F64, "f8", Dtype::F64),
];

/// How tensors are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A `.npy` file, which holds one.
    Npy,
    /// A `.pb` file, which holds one `TensorProto`.
    Proto,
    /// A `.npz` file. It is also what a pipe or a device with no such extension gets.
    Npz,
    /// A `.safetensors` file.
    Safetensors,
    /// A folder of `output_N.pb`.
    Folder,
}

impl Format {
    /// The format that a path asks for. A new folder's name must have no extension, or end with a slash.
    pub fn of(path: &Path) -> Result<Format> {
        let files =
            [("npy", Format::Npy), ("pb", Format::Proto), ("npz", Format::Npz), ("safetensors", Format::Safetensors)];
        match files.into_iter().find(|(extension, _)| has_extension(path, extension)) {
            _ if path.to_string_lossy().ends_with(std::path::is_separator) => Ok(Format::Folder),
            Some((_, format)) => Ok(format),
            None if is_stream(path) => Ok(Format::Npz),
            None if path.is_dir() || (path.extension().is_none() && !path.exists()) => Ok(Format::Folder),
            None => Err(in_file(path)(
                "tensors go to a .npy, .npz, .safetensors or .pb file, or to a folder; end a new folder's name with /",
            )),
        }
    }
}

/// Checks that a path can take so many tensors.
pub fn check_count(path: &Path, count: usize) -> Result<()> {
    match Format::of(path)? {
        Format::Npy | Format::Proto if count != 1 => Err(in_file(path)(format!(
            "this format holds one tensor, but there are {count}; use a .npz or .safetensors file, or a folder"
        ))),
        _ => Ok(()),
    }
}

/// Reads the tensors of a file, or the inputs in a folder.
pub fn read(path: &Path) -> Result<Vec<(String, Tensor)>> {
    match path {
        _ if path.is_dir() => read_numbered(path, "input"),
        _ if has_extension(path, "npz") => read_npz(path).map_err(in_file(path)),
        _ if has_extension(path, "safetensors") => read_safetensors(read_file(path)?).map_err(in_file(path)),
        _ => Err(in_file(path)("expected a .npz or .safetensors file, or a folder of input_N.pb files")),
    }
}

/// The tensors of a `.safetensors` file. The large ones stay in it until they are [detached](Tensor::detach).
pub(crate) fn map_weights(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let mut mappings = Mappings::default();
    let tensors = read_safetensors(mappings.open(path)?).map_err(in_file(path))?;
    tensors.into_iter().map(|(name, tensor)| Ok((name, mappings.adopt(tensor)?))).collect()
}

/// Reads `PREFIX_0.pb`, `PREFIX_1.pb` and so on from a folder, as far as they go.
pub fn read_numbered(folder: &Path, prefix: &str) -> Result<Vec<(String, Tensor)>> {
    let paths = (0..).map(|number| numbered(folder, prefix, number)).take_while(|path| path.exists());
    paths.map(|path| tenon_onnx::decode_tensor(read_file(&path)?).map_err(in_file(&path))).collect()
}

/// Reads a `.npy` file.
pub fn read_npy(path: &Path) -> Result<Tensor> {
    decode_npy(read_file(path)?).map_err(in_file(path))
}

/// Writes tensors in the [format](Format::of) that a path asks for. A folder is left with no other `output_N.pb`.
pub fn write(path: &Path, tensors: &[(String, Tensor)]) -> Result<()> {
    write_files(&encode(path, tensors)?)?;
    let mut stale = outputs_in(path).filter(|(number, _)| *number >= tensors.len());
    stale.try_for_each(|(_, file)| std::fs::remove_file(&file).map_err(in_file(&file)))
}

/// Each `output_N.pb` in a folder, with its number.
pub(crate) fn outputs_in(folder: &Path) -> impl Iterator<Item = (usize, PathBuf)> {
    folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| {
        let number = entry.file_name().to_str()?.strip_prefix("output_")?.strip_suffix(".pb")?.parse().ok()?;
        Some((number, entry.path())).filter(|(_, file)| *file == numbered(folder, "output", number))
    })
}

fn numbered(folder: &Path, prefix: &str, number: usize) -> PathBuf {
    folder.join(format!("{prefix}_{number}.pb"))
}

pub(crate) fn encode(path: &Path, tensors: &[(String, Tensor)]) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    check_count(path, tensors.len())?;
    let proto = |(name, tensor): &(String, Tensor)| tenon_onnx::encode_tensor(name, tensor);
    let bytes = match Format::of(path)? {
        Format::Npy => encode_npy(tensors),
        Format::Proto => Ok(proto(&tensors[0])?),
        Format::Npz => encode_npz(tensors),
        Format::Safetensors => encode_safetensors(tensors),
        Format::Folder => {
            let file = |(number, tensor)| Ok((numbered(path, "output", number), proto(tensor)?));
            return tensors.iter().enumerate().map(file).collect();
        }
    };
    Ok(vec![(path.into(), bytes.map_err(in_file(path))?)])
}

/// An empty file that will not have to grow to hold some tensors.
fn room_for(tensors: &[(String, Tensor)]) -> tenon_ir::Result<Vec<u8>> {
    const HEADERS: usize = 2048;
    reserved(tensors.iter().map(|(name, tensor)| HEADERS + 2 * name.len() + tensor.data().len()).sum())
}

fn names(name: &str, tensor: &Tensor) -> Loose<(&'static str, Dtype)> {
    let found = NAMES.iter().find(|(dtype, ..)| *dtype == tensor.dtype()).map(|&(_, numpy, safe)| (numpy, safe));
    Ok(found.ok_or_else(|| format!("`{name}` is {}, which only a .pb file can hold", tensor.dtype()))?)
}

fn read_safetensors(bytes: Bytes) -> Loose<Vec<(String, Tensor)>> {
    let tensor = |(name, view): (String, TensorView)| {
        let found = NAMES.iter().find(|(.., known)| *known == view.dtype());
        let (dtype, ..) =
            found.ok_or_else(|| format!("`{name}` is of type {}, which is not supported", view.dtype()))?;
        Ok((name, Tensor::from_bytes(*dtype, view.shape().to_vec(), bytes.slice_ref(view.data()))?))
    };
    SafeTensors::deserialize(&bytes)?.tensors().into_iter().map(tensor).collect()
}

fn encode_safetensors(tensors: &[(String, Tensor)]) -> Loose<Vec<u8>> {
    let views = tensors
        .iter()
        .map(|(name, it)| Ok((name, TensorView::new(names(name, it)?.1, it.shape().to_vec(), it.data())?)));
    // The library cannot fail to allocate, so this finds out first.
    drop(room_for(tensors)?);
    Ok(safetensors::serialize(views.collect::<Loose<Vec<_>>>()?, None)?)
}

fn read_npz(path: &Path) -> Loose<Vec<(String, Tensor)>> {
    let mut archive = npyz::npz::NpzArchive::open(path)?;
    let names: Vec<String> = archive.array_names().map(String::from).collect();
    let mut tensor = |name: String| {
        let mut bytes = Vec::new();
        archive.zip_archive().by_name(&npyz::npz::file_name_from_array_name(&name))?.read_to_end(&mut bytes)?;
        let tensor = decode_npy(bytes.into()).map_err(|error| format!("`{name}`: {error}"))?;
        Ok((name, tensor))
    };
    names.into_iter().map(&mut tensor).collect()
}

fn decode_npy(file: Bytes) -> Loose<Tensor> {
    let mut bytes = &file[..];
    let header = npyz::NpyHeader::from_reader(&mut bytes)?;
    let descr = header.dtype().descr();
    let found = NAMES.iter().find(|(_, name, _)| descr.trim_matches('\'').get(1..) == Some(name));
    let &(dtype, ..) = found.ok_or_else(|| format!("the NumPy type {descr} is not supported"))?;
    let shape: Vec<usize> = header.shape().iter().map(|&extent| extent as usize).collect();
    let swapped = || collected(bytes.len(), bytes.chunks(dtype.size()).flat_map(|it| it.iter().rev().copied()));
    let data = if descr.contains('>') { swapped()?.into() } else { file.slice_ref(bytes) };
    let stored = Tensor::from_bytes(dtype, shape.clone(), data)?;
    if header.order() == npyz::Order::C {
        return Ok(stored);
    }
    let stored_at = |mut rest: usize| {
        let offsets = shape.iter().zip(header.strides()).rev().map(|(extent, &stride)| {
            let index = rest % extent;
            rest /= extent;
            index * stride as usize
        });
        offsets.sum()
    };
    Ok(Tensor::from_numbers(dtype, shape.clone(), (0..stored.count()).map(|position| stored.get(stored_at(position))))?)
}

fn encode_npz(tensors: &[(String, Tensor)]) -> Loose<Vec<u8>> {
    let mut archive = npyz::zip::ZipWriter::new(Cursor::new(room_for(tensors)?));
    for (name, tensor) in tensors {
        let options = npyz::zip::write::FileOptions::default()
            .compression_method(npyz::zip::CompressionMethod::Stored)
            .large_file(true);
        archive.start_file(npyz::npz::file_name_from_array_name(name), options)?;
        write_npy(name, tensor, &mut archive)?;
    }
    Ok(archive.finish()?.into_inner())
}

fn encode_npy(tensors: &[(String, Tensor)]) -> Loose<Vec<u8>> {
    let (mut file, (name, tensor)) = (room_for(tensors)?, &tensors[0]);
    write_npy(name, tensor, &mut file).map(|()| file)
}

fn write_npy(name: &str, tensor: &Tensor, file: &mut impl Write) -> Loose<()> {
    let type_name = format!("<{}", names(name, tensor)?.0).parse();
    let dtype =
        npyz::DType::Plain(type_name.map_err(|_| format!("`{name}` is {}, which NumPy lacks", tensor.dtype()))?);
    let shape: Vec<u64> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    npyz::WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(&mut *file).write_header_only()?;
    Ok(file.write_all(tensor.data())?)
}
