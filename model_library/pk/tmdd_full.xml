<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="tmdd_full" name="Target-mediated drug disposition, full model"
         timeUnits="day" substanceUnits="nmol" extentUnits="nmol" volumeUnits="L">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          TMDD of an antibody or other biologic. In the central compartment free drug binds
          reversibly to a target that turns over, and the complex is eliminated. Free drug is also
          cleared linearly and exchanges with a peripheral compartment. Doses are intravenous
          (IV), in nmol. The output is free drug.
        </p>
        <p class="reference">
          Mager DE, Jusko WJ (2001). General pharmacokinetic model for drugs exhibiting
          target-mediated drug disposition. J Pharmacokinet Pharmacodyn 28:507-532.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" route="central.drug_amount" outputs="central.drug_concentration"/>
      <model xmlns="urn:chi-pk:sbml:1">
        <state id="drug" key="central.drug_amount"/>
        <state id="target" key="central.target_amount"/>
        <state id="complex" key="central.complex_amount"/>
        <state id="drug_peripheral" key="peripheral.drug_amount"/>
        <derived id="[drug_peripheral]" key="peripheral.drug_concentration"/>
      </model>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="L" name="L">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="day" name="d">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="nmol" name="nmol">
        <listOfUnits>
          <unit kind="mole" exponent="1" scale="-9" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_day" name="1/d">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_day" name="L/d">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="nmol_per_L" name="nmol/L">
        <listOfUnits>
          <unit kind="mole" exponent="1" scale="-9" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_nmol_per_day" name="L/nmol/d">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="mole" exponent="-1" scale="-9" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfCompartments>
      <compartment id="central" name="Central volume" size="3" units="L" spatialDimensions="3" constant="true"/>
      <compartment id="peripheral" name="Volume of the peripheral compartment" size="3" units="L" spatialDimensions="3" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="drug" name="Free drug in the central compartment" compartment="central"
               substanceUnits="nmol" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="target" name="Free target" compartment="central"
               substanceUnits="nmol" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="complex" name="Drug-target complex" compartment="central"
               substanceUnits="nmol" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="drug_peripheral" name="Drug in the peripheral compartment" compartment="peripheral"
               substanceUnits="nmol" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="clearance" name="Elimination clearance" value="0.2" units="L_per_day" constant="true"/>
      <parameter id="distribution_clearance" name="Clearance between the central and the peripheral compartment" value="0.5" units="L_per_day" constant="true"/>
      <parameter id="target_baseline" name="Target concentration without drug" value="2" units="nmol_per_L" constant="true"/>
      <parameter id="degradation_rate" name="Degradation rate constant of free target, kdeg" value="1" units="per_day" constant="true"/>
      <parameter id="internalisation_rate" name="Elimination rate constant of the complex, kint" value="0.5" units="per_day" constant="true"/>
      <parameter id="association_rate" name="Binding rate constant, kon" value="10" units="L_per_nmol_per_day" constant="true"/>
      <parameter id="dissociation_rate" name="Dissociation rate constant, koff" value="5" units="per_day" constant="true"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="drug">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="nmol_per_L">0</cn>
        </math>
      </initialAssignment>
      <initialAssignment symbol="target">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>target_baseline</ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="complex">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="nmol_per_L">0</cn>
        </math>
      </initialAssignment>
      <initialAssignment symbol="drug_peripheral">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="nmol_per_L">0</cn>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfReactions>
      <reaction id="elimination" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>clearance</ci><ci>drug</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="distribution" reversible="true">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="drug_peripheral" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <ci>distribution_clearance</ci>
              <apply><minus/><ci>drug</ci><ci>drug_peripheral</ci></apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="target_synthesis" reversible="false">
        <listOfProducts>
          <speciesReference species="target" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <ci>central</ci>
              <ci>degradation_rate</ci>
              <ci>target_baseline</ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="binding" reversible="true">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
          <speciesReference species="target" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="complex" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <ci>central</ci>
              <apply><minus/>
                <apply><times/><ci>association_rate</ci><ci>drug</ci><ci>target</ci></apply>
                <apply><times/><ci>dissociation_rate</ci><ci>complex</ci></apply>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="target_degradation" reversible="false">
        <listOfReactants>
          <speciesReference species="target" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>central</ci><ci>degradation_rate</ci><ci>target</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="internalisation" reversible="false">
        <listOfReactants>
          <speciesReference species="complex" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>central</ci><ci>internalisation_rate</ci><ci>complex</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
