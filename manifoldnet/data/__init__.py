"""File readers, datasets and the renderer of the built-in faces."""

from manifoldnet.data.bvh import Motion, read_bvh
from manifoldnet.data.connectomes import read_connectomes
from manifoldnet.data.ensembles import translating_disc, turning_cube, turning_texture, wedgelets
from manifoldnet.data.faces import LIGHTS, render_faces
from manifoldnet.data.image_matrix import read_image_matrix
from manifoldnet.data.landmarks import Landmarks, read_landmarks
from manifoldnet.data.mass_files import read_mass
from manifoldnet.data.meshes import Mesh, toy_mesh
from manifoldnet.data.outlines import Outlines, read_outlines
from manifoldnet.data.reading import DataWarning
from manifoldnet.data.rendering import render_mesh
from manifoldnet.data.samples import Samples
from manifoldnet.data.splits import split_groups
from manifoldnet.data.subject_folders import read_subject_folders
from manifoldnet.data.subjects import Subjects, illumination_subspace
from manifoldnet.data.trajectories import Trajectory, read_trajectory
from manifoldnet.data.views import Views, read_flo, read_views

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
