//! Finding the crate that is being compiled, and those it uses, from the compiler's command line.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::items::Item;
use super::keep;
use super::scope::Scope;
use super::text::Source;

pub struct Compilation {
    arguments: Vec<String>,
    /// The file that the crate starts in. A doctest has none.
    root: Option<PathBuf>,
    /// The root modules that were asked for, by their files.
    crates: RefCell<HashMap<PathBuf, Option<&'static Scope>>>,
    /// The same, by the name that code gives them, and by whether that code is this crate's.
    by_name: RefCell<HashMap<(String, bool), Option<&'static Scope>>>,
    /// The modules that this crate's files hold, by the compiler's name for the file.
    files: OnceCell<HashMap<PathBuf, Vec<&'static Scope>>>,
}

impl Compilation {
    /// `None` in an editor, whose macros run in a server that lasts while the files change.
    pub fn current() -> Option<&'static Self> {
        thread_local!(static CURRENT: Option<&'static Compilation> = Compilation::read().map(keep));
        CURRENT.with(|current| *current)
    }

    fn read() -> Option<Self> {
        let mut arguments = Vec::new();
        for argument in env::args_os().filter_map(|argument| argument.into_string().ok()) {
            match argument.strip_prefix('@').and_then(|path| fs::read_to_string(path).ok()) {
                Some(text) => arguments.extend(text.lines().map(str::to_owned)),
                None => arguments.push(argument),
            }
        }
        let is_root = |it: &&String| it.ends_with(".rs") && Path::new(it).is_file();
        let root = arguments.iter().find(is_root).map(PathBuf::from);
        let (crates, by_name, files) = Default::default();
        let compilation = Self { arguments, root, crates, by_name, files };
        let is_compiler = compilation.values("--extern").next().is_some();
        is_compiler.then_some(compilation)
    }

    fn values(&self, flag: &'static str) -> impl Iterator<Item = &str> {
        self.arguments.windows(2).filter_map(move |pair| match pair[1].strip_prefix(flag) {
            Some(joined) => joined.strip_prefix('='),
            None => (pair[0] == flag).then_some(&*pair[1]),
        })
    }

    /// Whether a `cfg` option, such as `feature="cuda"`, is set.
    pub fn is_set(&self, option: &str, in_this_crate: bool) -> Option<bool> {
        let is_linux = self.values("--target").next().unwrap_or(env::consts::OS).contains("linux");
        let is_given = || self.values("--cfg").any(|given| given == option);
        match option {
            "true" | "false" => Some(option == "true"),
            "unix" | "windows" if is_linux => Some(option == "unix"),
            _ if is_linux && option.starts_with("target_os=") => Some(option.contains("linux")),
            "test" if !in_this_crate => Some(false),
            _ if !in_this_crate => None,
            "test" => Some(is_given() || self.arguments.iter().any(|it| it == "--test")),
            _ if option.starts_with("feature=") => Some(is_given()),
            _ => is_given().then_some(true),
        }
    }

    /// The module that a file of this crate holds, unless it holds several.
    pub fn module_in(&'static self, file: &Path) -> Option<&'static Scope> {
        let files = self.files.get_or_init(|| {
            let mut files = HashMap::<_, Vec<_>>::new();
            let root = self.root.as_ref().and_then(|root| self.open(root));
            for module in root.map(Scope::with_modules).unwrap_or_default() {
                if module.is_whole_file() {
                    files.entry(module.source.path.clone()).or_default().push(module);
                }
            }
            files
        });
        only(files.get(file)?.iter().copied())
    }

    /// The name that a dependency of this crate gives itself.
    pub fn own_name<'a>(&'a self, name: &'a str) -> &'a str {
        let own = |library: &'a Path| library.file_name()?.to_str()?.split(['-', '.']).next();
        self.library(name).and_then(own).and_then(|it| it.strip_prefix("lib")).unwrap_or(name)
    }

    /// The root module of the crate that the code in `user` calls `name`.
    pub fn dependency(&'static self, name: &str, user: &Scope) -> Option<&'static Scope> {
        let find = || {
            let root = if user.is_own {
                let library = self.library(name)?;
                let stem = library.file_stem()?.to_str()?.strip_prefix("lib")?;
                self.root_in(&library.with_file_name(format!("{stem}.d")))?
            } else {
                self.root_of_indirect(name)?
            };
            self.open(&root)
        };
        let key = (name.to_owned(), user.is_own);
        *self.by_name.borrow_mut().entry(key).or_insert_with(find)
    }

    fn library(&self, name: &str) -> Option<&Path> {
        self.values("--extern")
            .find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
            .map(Path::new)
    }

    /// Only the folders of a dependency's own dependencies are given, so every library of that name
    /// there has to come from the same source.
    fn root_of_indirect(&self, name: &str) -> Option<PathBuf> {
        let folders = self.values("-L").filter_map(|it| it.strip_prefix("dependency="));
        let (prefix, mut roots) = (format!("lib{name}-"), Vec::new());
        for entry in folders.filter_map(|it| fs::read_dir(it).ok()).flatten().flatten() {
            let file = entry.file_name().into_string().unwrap_or_default();
            if let Some(hash) = file.strip_prefix(&prefix).and_then(|it| it.strip_suffix(".rmeta"))
            {
                roots.push(self.root_in(&entry.path().with_file_name(format!("{name}-{hash}.d")))?);
            }
        }
        roots.dedup();
        only(roots)
    }

    /// The compiler leaves a makefile beside each library, whose first prerequisite is the root.
    fn root_in(&self, makefile: &Path) -> Option<PathBuf> {
        let text = fs::read_to_string(makefile).ok()?;
        let files = text.lines().next()?.split_once(": ")?.1.replace("\\ ", "\0");
        let root = PathBuf::from(files.split(' ').next()?.replace('\0', " "));
        // Cargo gives relative paths to the crates in the workspace, and runs only those from
        // there.
        (root.is_absolute() || self.root.as_ref()?.is_relative()).then_some(root)
    }

    fn open(&'static self, root: &Path) -> Option<&'static Scope> {
        let is_own = self.root.as_deref() == Some(root);
        let read = || Some(keep(Scope::root(self, Source::read(root)?, is_own)));
        *self.crates.borrow_mut().entry(root.to_owned()).or_insert_with(read)
    }

    /// The innermost scope around `span`, and the function whose name is there, if it is plain
    /// code.
    pub fn locate(
        &'static self,
        span: proc_macro::Span,
    ) -> Option<(&'static Scope, Option<&'static Item>)> {
        let module = self.module_in(&span.local_file()?)?;
        Some(module.locate(module.source.at(span.line(), span.column())?))
    }
}

pub fn only<T>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = values.into_iter();
    values.next().filter(|_| values.next().is_none())
}
