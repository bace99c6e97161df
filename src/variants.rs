//! The compilations of a model: one for its declared inputs, and variants for inputs that break what that assumed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use tenon_ir::{Context, Halt, Program, Shaped, Tensor, Type};
use tenon_onnx::OnnxModel;
use tenon_pipeline::{RunOptions, StepReport};
use tenon_rules::Watch;

use crate::backend::{Backend, Variant};
use crate::history::History;
use crate::search::Search;
use crate::{Compiler, Error, Result, Source};

/// How many variants are kept.
const MAX_KEPT: usize = 16;

/// Runs a variant on the inputs at hand. The flag says that it only answers a question about them.
pub(crate) type Execute<'a, V> = &'a dyn Fn(&Variant, Context, bool) -> Attempt<V>;
type Attempt<V> = Result<Vec<V>, Halt>;

/// Brings a value to the host.
pub(crate) type Read<'a, V> = &'a dyn Fn(&V) -> tenon_ir::Result<Tensor>;

/// Where each name first is in a list.
pub(crate) type Positions = FxHashMap<String, usize>;

/// What it takes to compile a model again.
pub(crate) struct Builder {
    pub compiler: Compiler,
    pub source: Source,
    pub backend: Backend,
    /// Whether the outputs are other than the model's own.
    pub is_excerpt: bool,
    /// What the steps did in the last compilation of the whole model.
    pub reports: Mutex<Vec<StepReport>>,
    pub history: Mutex<History>,
}

/// The compilations for one list of inputs.
pub(crate) struct Variants {
    /// The name and declared type of each.
    pub inputs: Vec<(String, Type)>,
    pub positions: Positions,
    pub output_types: Option<Vec<Type>>,
    /// There is none if the model cannot be typed until its inputs are known.
    general: Option<Variant>,
    others: Recent<Variant>,
    /// What the newest of the others was compiled for.
    last_search: Mutex<Option<Search>>,
}

/// A few things, the one used last first. The one used longest ago makes room.
pub(crate) struct Recent<T>(Mutex<VecDeque<Arc<T>>>);

impl Builder {
    fn compile(&self, mut program: Program, is_question: bool) -> Result<Variant> {
        lock(&self.history).compilations += 1;
        let limit = self.compiler.limit;
        let watch = Watch { limit, logs: limit.is_some(), ..Watch::default() };
        let is_excerpt = self.is_excerpt || is_question || limit.is_some();
        let reports =
            self.compiler.optimize(&mut program, RunOptions { watch, is_excerpt, ..RunOptions::default() })?;
        if limit.is_some() {
            self.compiler.expand(&mut program)?;
        }
        if !is_question {
            *lock(&self.reports) = reports;
        }
        self.backend.compile(program)
    }
}

impl Variants {
    /// Compiles a model that was typed for these inputs, unless that has to wait until they are known.
    pub fn new(builder: &Builder, inputs: Vec<(String, Type)>, typed: Result<Program>) -> Result<Variants> {
        let program = match typed {
            Err(Error::Onnx(tenon_onnx::Error::Needs(..) | tenon_onnx::Error::NeedsRank(_))) => None,
            other => Some(other?),
        };
        Ok(Variants {
            positions: positions(inputs.iter().map(|(name, _)| name)),
            inputs,
            output_types: program.as_ref().map(|it| it.output_types().cloned().collect()),
            general: program.map(|program| builder.compile(program, false)).transpose()?,
            others: Recent::default(),
            last_search: Mutex::default(),
        })
    }

    /// How many kernels one run launches.
    pub fn launches(&self) -> usize {
        let others = self.others.all();
        self.general.as_ref().or(others.first().map(Arc::as_ref)).map_or(0, Variant::launches)
    }

    /// The model as it was last typed.
    pub fn last_program(&self, Builder { compiler, source, .. }: &Builder) -> Result<Program> {
        match (source, &*lock(&self.last_search)) {
            (Source::Onnx(model), Some(search)) => Ok(search.import(compiler, model)?),
            (Source::Onnx(model), None) => Ok(compiler.import_generally(model, &self.inputs)?),
            _ => compiler.import(source),
        }
    }

    /// Finds or compiles the variant for some inputs, and runs it.
    pub fn run<V: Shaped>(
        &self,
        builder: &Builder,
        inputs: &[&V],
        context: Context,
        execute: Execute<V>,
        read: Read<V>,
    ) -> Result<Vec<V>> {
        let Source::Onnx(model) = &builder.source else {
            let only = self.general.as_ref().expect("text IR always has a program");
            only.program.bind(inputs).map_err(|error| Error::Input(error.0))?;
            return Ok(execute(only, context, false)?);
        };
        let attempt =
            |variant: &Variant| variant.program.bind(inputs).is_ok().then(|| execute(variant, context, false));
        let surprise = match self.general.as_ref().and_then(attempt) {
            Some(Err(Halt::Surprised(surprise))) => Some(*surprise),
            Some(outcome) => return Ok(outcome?),
            None => None,
        };
        for variant in self.others.all() {
            if let Some(outcome) = attempt(&variant).filter(|it| !matches!(it, Err(Halt::Surprised(_)))) {
                self.others.keep(variant);
                return Ok(outcome?);
            }
        }
        let mut search = Search::new(model, &self.inputs, inputs)?;
        if let Some((surprise, general)) = surprise.zip(self.general.as_ref()) {
            search.learn(surprise, &general.program)?;
        }
        self.run_new(
            builder,
            model,
            search,
            inputs,
            &|variant, is_question| execute(variant, context, is_question),
            read,
        )
    }

    /// Compiles the model for ever more of what these inputs show, until it runs.
    fn run_new<V: Shaped>(
        &self,
        builder: &Builder,
        model: &OnnxModel,
        mut search: Search,
        inputs: &[&V],
        execute: &dyn Fn(&Variant, bool) -> Attempt<V>,
        read: Read<V>,
    ) -> Result<Vec<V>> {
        loop {
            let (program, question) = search.next_program(&builder.compiler, model, inputs)?;
            let variant = builder.compile(program, question.is_some())?;
            match (execute(&variant, question.is_some()), question) {
                (Err(Halt::Surprised(surprise)), _) => search.learn(*surprise, &variant.program)?,
                // A copy, since the answer may be a view of much more.
                (outcome, Some(question)) => search.answer(question, read(&outcome?[0])?.copied()?),
                (outcome, None) => {
                    lock(&builder.history).add_variant(&search.reason);
                    self.others.keep(Arc::new(variant));
                    *lock(&self.last_search) = Some(search);
                    return Ok(outcome?);
                }
            }
        }
    }
}

impl<T> Recent<T> {
    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.0).iter().cloned().collect()
    }

    pub fn keep(&self, item: Arc<T>) {
        let mut items = lock(&self.0);
        items.retain(|other| !Arc::ptr_eq(other, &item));
        items.push_front(item);
        items.truncate(MAX_KEPT);
    }
}

impl<T> Default for Recent<T> {
    fn default() -> Recent<T> {
        Recent(Mutex::default())
    }
}

pub(crate) fn positions<'a>(names: impl IntoIterator<Item = &'a String>) -> Positions {
    let mut positions = Positions::default();
    for (position, name) in names.into_iter().enumerate() {
        positions.entry(name.clone()).or_insert(position);
    }
    positions
}

/// Nothing that these locks guard is left half changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
