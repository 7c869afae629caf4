"""File readers, datasets and the renderer of the built-in faces."""

from manifoldnet.data.datasets.connectomes import read_connectomes
from manifoldnet.data.datasets.image_matrix import read_image_matrix
from manifoldnet.data.datasets.subject_folders import read_subject_folders
from manifoldnet.data.datasets.views import Views, read_flo, read_views
from manifoldnet.data.formats.mass_files import read_mass
from manifoldnet.data.formats.poses.bvh import Motion, read_bvh
from manifoldnet.data.formats.poses.trajectories import Trajectory, read_trajectory
from manifoldnet.data.formats.reading import DataWarning
from manifoldnet.data.formats.shapes.landmarks import Landmarks, read_landmarks
from manifoldnet.data.formats.shapes.outlines import Outlines, read_outlines
from manifoldnet.data.samples import Samples
from manifoldnet.data.splits import split_groups
from manifoldnet.data.subjects import Subjects, illumination_subspace
from manifoldnet.data.synthetic.ensembles import (
    translating_disc,
    turning_cube,
    turning_texture,
    wedgelets,
)
from manifoldnet.data.synthetic.faces import LIGHTS, render_faces
from manifoldnet.data.synthetic.meshes import Mesh, toy_mesh
from manifoldnet.data.synthetic.rendering import render_mesh

__all__ = [
    "LIGHTS",
    "DataWarning",
    "Landmarks",
    "Mesh",
    "Motion",
    "Outlines",
    "Samples",
    "Subjects",
    "Trajectory",
    "Views",
    "illumination_subspace",
    "read_bvh",
    "read_connectomes",
    "read_flo",
    "read_image_matrix",
    "read_landmarks",
    "read_mass",
    "read_outlines",
    "read_subject_folders",
    "read_trajectory",
    "read_views",
    "render_faces",
    "render_mesh",
    "split_groups",
    "toy_mesh",
    "translating_disc",
    "turning_cube",
    "turning_texture",
    "wedgelets",
]
