//! From a model's file to an optimised program.

use std::path::Path;
use std::time::{Duration, Instant};

use tenon_ir::{Program, Tensor, Type, bail};
use tenon_onnx::OnnxModel;
use tenon_pipeline::{Config, Part, Pipeline, Request, RunOptions, StepReport, has_extension};
use tenon_rules::{Assumptions, Class, Session, Weights};

use crate::error::in_file;
use crate::{Options, Precision, Result, Target, arrays, files};

/// How often a model is typed again with what its guards have shown about its inputs.
const REFINEMENTS: usize = 16;

type Imported = std::result::Result<Program, tenon_onnx::Error>;

/// A model as read from its file.
#[derive(Debug)]
pub enum Source {
    /// An ONNX model.
    Onnx(OnnxModel),
    /// The text IR, and the weights that it names.
    Text(tenon_syntax::Source, Vec<(String, Tensor)>),
}

/// A loaded pipeline, and the machine that it compiles for.
#[derive(Debug)]
pub struct Compiler {
    pub(crate) pipeline: Pipeline,
    pub(crate) target: Target,
    pub(crate) cpu: tenon_cpu::Target,
    pub(crate) threads: usize,
    pub(crate) guard_pages: bool,
    /// How many times rules may fire on a model, if that is being verified.
    pub(crate) limit: Option<usize>,
    /// For the GPU target, the adapter or why there is none.
    #[cfg(feature = "gpu")]
    pub(crate) adapter: Option<tenon_ir::Result<tenon_gpu::Adapter>>,
}

impl Source {
    /// Reads the text IR from a `.tenon` file, and ONNX from any other.
    pub fn read(path: &Path) -> Result<Source> {
        if !has_extension(path, files::TEXT_EXTENSION) {
            return Ok(Source::Onnx(OnnxModel::read(path)?));
        }
        let (text, beside) = (std::fs::read_to_string(path).map_err(in_file(path))?, files::weights_path(path));
        let weights = if beside.exists() { arrays::map_weights(&beside)? } else { Vec::new() };
        Ok(Source::Text(tenon_syntax::Source { name: path.display().to_string(), text: text.into() }, weights))
    }

    /// Makes these values the outputs, in place of the model's own. With no names, it changes nothing.
    pub fn fetching(mut self, names: &[String]) -> Result<Source> {
        match &mut self {
            _ if names.is_empty() => {}
            Source::Onnx(model) => model.select_outputs(names)?,
            Source::Text(..) => bail!("only the values of an ONNX model can be fetched by name"),
        }
        Ok(self)
    }

    /// Text IR that names no weights.
    pub fn text(text: &str) -> Source {
        Source::Text(tenon_syntax::Source { name: "<text>".into(), text: text.to_owned().into() }, Vec::new())
    }
}

impl Compiler {
    /// Loads and checks the pipeline that the options ask for.
    pub fn new(options: &Options) -> Result<Compiler> {
        Compiler::with_addition(options, None)
    }

    /// The same, with the steps of a stock pipeline added.
    pub(crate) fn with_addition(options: &Options, addition: Option<&'static str>) -> Result<Compiler> {
        let mut config = Config::default();
        config.extends = options.pipeline.clone().or_else(|| Some(options.target.unwrap_or(Target::Cpu).name().into()));
        let may_round = options.precision == Precision::Bf16;
        config.allow = may_round.then_some(Class::Approximate);
        let mut compiler = Compiler::with_request(
            options,
            Request { config, patterns: options.patterns.clone(), addition, ..Request::default() },
        )?;
        compiler.pipeline.set_host(&tenon_cpu::machine_parameters(
            &compiler.cpu.isa,
            compiler.threads,
            may_round && compiler.target == Target::Cpu,
        ));
        #[cfg(feature = "gpu")]
        if compiler.target == Target::Gpu {
            let adapter = compiler.adapter.insert(tenon_gpu::Adapter::find(options.adapter.as_deref()));
            adapter.iter().for_each(|adapter| compiler.pipeline.set_host(&adapter.machine_parameters()));
        }
        Ok(compiler)
    }

    /// A compiler whose rules see the default machine, whatever the host is.
    pub(crate) fn with_request(options: &Options, request: Request) -> Result<Compiler> {
        let pipeline = Pipeline::load(&files::stock(options)?, request)?;
        let target = options.target.map_or_else(|| pipeline.target().parse(), Ok)?;
        let wanted = options.instruction_set.as_deref();
        let Some(isa) =
            tenon_cpu::instruction_sets().into_iter().find(|isa| wanted.is_none_or(|name| name == isa.name))
        else {
            bail!(
                "this host has no instruction set `{}`; it has {}",
                wanted.unwrap_or_default(),
                crate::instruction_sets().join(", ")
            )
        };
        Ok(Compiler {
            cpu: tenon_cpu::Target::new(isa, |name| pipeline.machine_value(name).unwrap_or(0)),
            pipeline,
            target,
            threads: options.thread_count(),
            guard_pages: options.guard_pages,
            limit: None,
            #[cfg(feature = "gpu")]
            adapter: None,
        })
    }

    /// The target that it compiles for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// Whether an operator is defined at a version of its operator set.
    pub fn defines(&self, operator: &str, version: u32) -> bool {
        self.pipeline.library().operator_at(operator, version).is_some()
    }

    /// Keeps only these steps of the pipeline, in this order.
    pub fn select_steps(&mut self, names: &[impl AsRef<str>]) -> Result<()> {
        Ok(self.pipeline.select_steps(names)?)
    }

    /// Types a model, for inputs of every shape that it can be compiled for at once.
    pub fn import(&self, source: &Source) -> Result<Program> {
        match source {
            Source::Onnx(model) => Ok(self.import_generally(model, &model.inputs().required)?),
            Source::Text(text, weights) => self.read_text(text, &|name, _| match weights
                .iter()
                .find(|(known, _)| known == name)
            {
                Some((_, tensor)) => Ok(tensor.clone()),
                None => bail!("the weight `{name}` is not in {}", files::weights_path(text.name.as_ref()).display()),
            }),
        }
    }

    /// Runs the pipeline on a program, and reports on each step.
    pub fn optimize(&self, program: &mut Program, options: RunOptions) -> Result<Vec<StepReport>> {
        Ok(self.pipeline.run(&self.cpu, program, options)?)
    }

    /// Expands every operator that is left in a program.
    pub(crate) fn expand(&self, program: &mut Program) -> Result<()> {
        let part = Part::Rules(&[self.pipeline.rule("expand_operator")?]);
        self.optimize(program, RunOptions { part, ..RunOptions::default() }).map(drop)
    }

    /// The part of an ONNX file that rules see when it is written back.
    pub fn expose(&self, path: &Path) -> Result<Program> {
        Ok(tenon_onnx::Editable::read(path)?.expose(&|| self.session()).program)
    }

    /// The users' rules that a step of these tried, and that none fired.
    pub fn idle_rules(&self, reports: &[StepReport]) -> Vec<&str> {
        let library = self.pipeline.library();
        let has_run = |step: &str| reports.iter().any(|report| report.name == step);
        let is_idle = |rule| {
            reports.iter().all(|report| !report.firings.contains_key(&rule))
                && self.pipeline.homes(rule).iter().any(|(step, _)| has_run(step))
        };
        library
            .rules()
            .filter(|&(rule, ..)| !library.is_stock_rule(rule) && is_idle(rule))
            .map(|(_, name, _)| name)
            .collect()
    }

    /// The names of the rules that fired in a step, and how often each did.
    pub fn firings<'a>(&'a self, report: &'a StepReport) -> impl Iterator<Item = (&'a str, usize)> {
        report.firings.iter().map(|(&rule, &count)| (self.pipeline.library().rule_name(rule), count))
    }

    /// How long it takes to generate an optimised program's code.
    pub fn time_code_generation(&self, program: &Program) -> Result<Duration> {
        let (cpu, start) = (tenon_cpu::Cpu::new(self.cpu, self.threads), Instant::now());
        Ok(cpu.generate_code(program).map(|()| start.elapsed())?)
    }

    /// Every operator that a model can use: its name, the opsets at which its definitions start, and its file.
    pub fn operators(&self) -> Vec<(&str, Vec<u32>, &str)> {
        self.pipeline.library().versioned_operators()
    }

    /// The Cranelift IR of an optimised program's kernels.
    pub fn cranelift_ir(&self, program: &Program) -> Result<String> {
        Ok(tenon_cpu::Cpu::new(self.cpu, 1).listing(program)?)
    }

    /// Types a model for some of its inputs as they are declared, as far as they can be refined by its own guards.
    pub(crate) fn import_generally(&self, model: &OnnxModel, declared: &[(String, Type)]) -> Imported {
        let import = |inputs: &[(String, Type)]| self.import_for(model, inputs, &Assumptions::default());
        if let Some((name, _)) = declared.iter().find(|(name, _)| !model.inputs().has_rank(name)) {
            model.check_operators(self.pipeline.library())?;
            return Err(tenon_onnx::Error::NeedsRank(name.clone()));
        }
        let mut program =
            import(declared).or_else(|error| match (&error, model.inputs().with_own_symbols(declared)) {
                // Axes that share a name may be ones that have to differ.
                (tenon_onnx::Error::Operator(_), separate) if separate != declared => import(&separate).or(Err(error)),
                _ => Err(error),
            })?;
        for _ in 0..REFINEMENTS {
            // The guards may contradict each other, and then only the variants can run.
            let Some(Ok(refined)) = refined_inputs(&program).map(|inputs| import(&inputs)) else { break };
            program = refined;
        }
        Ok(program)
    }

    pub(crate) fn import_for(
        &self,
        model: &OnnxModel,
        inputs: &[(String, Type)],
        assumptions: &Assumptions,
    ) -> Imported {
        let mut session = self.session();
        session.assume_values(assumptions.clone());
        model.import(&mut session, inputs)
    }

    pub(crate) fn read_text(&self, text: &tenon_syntax::Source, weights: Weights) -> Result<Program> {
        Ok(self.session().read_program(text, weights)?)
    }

    pub(crate) fn session(&self) -> Session<'_> {
        self.pipeline.session(&self.cpu)
    }
}

/// A program's inputs, with types that make some of its guards hold by construction.
pub(crate) fn refined_inputs(program: &Program) -> Option<Vec<(String, Type)>> {
    Some(program.input_names.iter().cloned().zip(program.refined_input_types()?).collect())
}
