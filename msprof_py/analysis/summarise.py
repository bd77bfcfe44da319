from msprof_py.analysis.cluster_summary import ClusterSummary, summarise_cluster
from msprof_py.analysis.project_summary import ProjectSummary, summarise_project
from msprof_py.analysis.results import PathArgument, is_cluster, locate, open_result
from msprof_py.selection import StepRange, Steps


def summary(target: PathArgument, *, steps: Steps = None, top: int = 10) -> ProjectSummary | ClusterSummary:
    """Where the time went in a project or a cluster, optionally within a range of steps such as "2-5"."""
    database = locate(target)
    summarise = summarise_cluster if is_cluster(database) else summarise_project
    with open_result(database) as view:
        return summarise(view, database, StepRange.parse(steps), top)
