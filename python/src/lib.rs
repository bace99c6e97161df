//! The native half of the Python package. It converts values, and leaves all else to the library.

mod arrays;

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyMemoryError, PyOSError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyMapping, PyString};
use pyo3::{IntoPyObjectExt, import_exception};
use tenon::{Error, Model, Options, Tensor, Type};

use arrays::Input;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long a run goes without looking for Ctrl-C, which needs the interpreter lock.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

import_exception!(tenon.errors, InvalidArgument);
import_exception!(tenon.errors, InvalidModel);
import_exception!(tenon.errors, OutOfMemory);
import_exception!(tenon.errors, RunFailed);

/// A name, and unless they are unknown, ONNX's name for the element type and the extents.
type Described<'py> = (String, Option<(String, Vec<Bound<'py, PyAny>>)>);

#[pyclass(subclass, frozen, module = "tenon._native")]
struct Session(Model);

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (model, *, target, threads, precision, pipeline, patterns, adapter, fetch, seed))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        model: &Bound<PyAny>,
        target: Option<&str>,
        threads: Option<NonZeroUsize>,
        precision: &str,
        pipeline: Option<String>,
        patterns: Vec<PathBuf>,
        adapter: Option<String>,
        fetch: Vec<String>,
        seed: Option<u64>,
    ) -> PyResult<Session> {
        let invalid = |error: tenon::ir::Error| InvalidArgument::new_err(error.0);
        let (target, precision) =
            (target.map(str::parse).transpose().map_err(invalid)?, precision.parse().map_err(invalid)?);
        let options =
            Options { target, threads, precision, pipeline, patterns, adapter, fetch, seed, ..Options::default() };
        let loaded = if let Ok(bytes) = model.cast::<PyBytes>() {
            let bytes =
                tenon::ir::memory::concatenated(&[bytes.as_bytes()]).map_err(|it| OutOfMemory::new_err(it.0))?;
            model.py().detach(|| Model::from_bytes(bytes, &options))
        } else {
            let path: PathBuf = model.extract()?;
            model.py().detach(|| Model::load(path, &options))
        };
        let loaded = loaded.map_err(exception)?;
        for rule in loaded.idle_rules() {
            model.py().import("warnings")?.call_method1("warn", (format!("the rule `{rule}` never fired"),))?;
        }
        fill_lazy_tables(model.py())?;
        Ok(Session(loaded))
    }

    /// Computes the outputs with these names, or all of them, from a mapping of names to arrays.
    #[pyo3(signature = (output_names, input_feed, run_options = None))]
    fn run<'py>(
        &self,
        output_names: Option<Vec<Bound<'py, PyString>>>,
        input_feed: &Bound<'py, PyAny>,
        run_options: Option<&Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, model, _) = (input_feed.py(), &self.0, run_options);
        let position = |name: &Bound<PyString>| model.output_position(name.to_str()?).map_err(exception);
        let wanted = output_names.iter().flatten().map(position).collect::<PyResult<Vec<_>>>()?;
        let (model, inputs) = self.inputs_from(input_feed)?;
        let views: Vec<_> = inputs.iter().map(Input::view).collect();
        let outputs = py.detach(|| run_until_signal(&model, &views))?.into_iter();
        let outputs = outputs
            .map(|it| arrays::output(py, it.unshared().map_err(|error| exception(error.into()))?))
            .collect::<PyResult<Vec<_>>>()?;
        if wanted.is_empty() { PyList::new(py, outputs) } else { PyList::new(py, wanted.iter().map(|&n| &outputs[n])) }
    }

    /// How many times anything has been compiled: the model, its variants, and the steps on the way to those.
    #[getter]
    fn compilations(&self, py: Python) -> usize {
        py.detach(|| self.0.compilations())
    }

    /// How many variants have been compiled since it loaded, for inputs that no earlier compilation could take.
    #[getter]
    fn variants(&self, py: Python) -> usize {
        py.detach(|| self.0.variants())
    }

    /// Why each of the last 32 variants was needed, oldest first.
    #[getter]
    fn variant_reasons(&self, py: Python) -> Vec<String> {
        py.detach(|| self.0.variant_reasons())
    }

    fn _inputs<'py>(&self, py: Python<'py>, have_defaults: bool) -> PyResult<Vec<Described<'py>>> {
        let inputs = if have_defaults { self.0.defaults() } else { self.0.inputs() };
        inputs.iter().map(|(name, ty)| described(py, name, Some(ty))).collect()
    }

    fn _outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Described<'py>>> {
        let mut types = self.0.output_types().into_iter().flatten();
        self.0.output_names().iter().map(|name| described(py, name, types.next())).collect()
    }
}

impl Session {
    /// The inputs in order, and the model as it takes them: some may stand in for its defaults.
    fn inputs_from<'py>(&self, feed: &Bound<'py, PyAny>) -> PyResult<(Model, Vec<Input<'py>>)> {
        let pairs: Vec<(Bound<PyAny>, Bound<PyAny>)> = match feed.cast::<pyo3::types::PyDict>() {
            Ok(dict) => dict.iter().collect(),
            Err(_) => feed.cast::<PyMapping>()?.items()?.extract()?,
        };
        let named = pairs.iter().map(|(name, value)| Ok((name.cast::<PyString>()?.to_str()?, value)));
        let named = named.collect::<PyResult<Vec<_>>>()?;
        let model = if self.0.defaults().is_empty() {
            self.0.clone()
        } else {
            let names = Vec::from_iter(named.iter().map(|(name, _)| *name));
            feed.py().detach(|| self.0.feeding(names)).map_err(exception)?
        };
        let values = model.arrange(named).map_err(exception)?;
        let input = |(value, (name, ty)): (&Bound<'py, PyAny>, &(String, Type))| {
            Input::new(value, ty.dtype).map_err(|error| match error.is_instance_of::<PyMemoryError>(value.py()) {
                true => OutOfMemory::new_err(format!("input `{name}`: {error}")),
                false => InvalidArgument::new_err(format!("input `{name}`: {error}")),
            })
        };
        let inputs = values.into_iter().zip(model.inputs()).map(input).collect::<PyResult<_>>()?;
        Ok((model, inputs))
    }
}

/// Uses once all that a run uses of PyO3 and NumPy. Each fills its tables on first use, and lets other threads go on
/// meanwhile; a child that one of those forked would wait for the table for ever.
fn fill_lazy_tables(py: Python) -> PyResult<()> {
    let zero = Tensor::from_slice(&[], &[0.0_f32]).map_err(|error| exception(error.into()))?;
    let array = arrays::output(py, zero)?;
    _ = (Input::new(&array, tenon::DType::F64)?.view(), array.cast::<PyMapping>());
    _ = [py.get_type::<InvalidArgument>(), py.get_type::<InvalidModel>(), py.get_type::<RunFailed>()];
    Ok(())
}

/// Runs without the interpreter lock, but takes it now and then so that a signal's handler can raise an exception.
fn run_until_signal(model: &Model, inputs: &[tenon::View]) -> PyResult<Vec<Tensor>> {
    let (last, raised) = (Cell::new(None), Cell::new(None));
    let should_stop = || {
        let now = Instant::now();
        if last.get().is_some_and(|last| now - last < SIGNAL_INTERVAL) || last.replace(Some(now)).is_none() {
            return false;
        }
        Python::attach(|py| py.check_signals()).map_err(|error| raised.set(Some(error))).is_err()
    };
    model.run_until(inputs, &should_stop).map_err(|error| raised.take().unwrap_or_else(|| exception(error)))
}

fn described<'py>(py: Python<'py>, name: &str, ty: Option<&Type>) -> PyResult<Described<'py>> {
    let extent = |extent: &tenon::ir::Expr| match extent.as_constant() {
        Some(count) => count.into_bound_py_any(py),
        None => extent.to_string().replace('$', "").into_bound_py_any(py),
    };
    let form = |ty: &Type| {
        Ok::<_, PyErr>((arrays::names(ty.dtype).0.into(), ty.shape.iter().map(extent).collect::<PyResult<_>>()?))
    };
    Ok((name.into(), ty.map(form).transpose()?))
}

fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    let cause = std::error::Error::source(&error).and_then(|it| it.downcast_ref::<std::io::Error>());
    match (&error, cause.and_then(std::io::Error::raw_os_error)) {
        (_, Some(number)) => PyOSError::new_err((number, message)),
        _ if error.is_out_of_memory() => OutOfMemory::new_err(message),
        (Error::Input(_), _) => InvalidArgument::new_err(message),
        (Error::Run(_), _) => RunFailed::new_err(message),
        _ => InvalidModel::new_err(message),
    }
}

/// Runs the `tenon` command, and returns its exit status.
#[pyfunction]
fn main(py: Python, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| tenon::cli::main(arguments))
}

/// The description of each GPU adapter.
#[pyfunction]
fn adapters() -> Vec<String> {
    tenon::gpu::adapters().iter().map(ToString::to_string).collect()
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Session, adapters, main};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
